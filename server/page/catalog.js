// The list of tables, and the examples.

import { ask } from "./api.js";
import { byId, grouped, html } from "./dom.js";
import * as editor from "./editor.js";

export async function showCatalog() {
  /** @type {import("./api.js").Catalog} */
  const { directory, tables, views, examples, keywords, tpch_scale } = await (await ask("GET", "catalog")).json();
  /** @type {(name: string, detail: string) => HTMLElement} */
  const inserter = (name, detail) => {
    const button = html("button", { type: "button", title: "Insert the name" }, [name, html("span", { class: "quiet" }, [detail])]);
    button.onclick = () => editor.insertName(name);
    return button;
  };
  const listed = tables.map(({ name, rows, columns }) =>
    html("details", {}, [
      html("summary", {}, [name, html("span", { class: "quiet" }, [grouped(rows)])]),
      ...columns.map((column) => inserter(column.name, column.type.toLowerCase())),
    ]),
  );
  byId("tables").replaceChildren(...listed, ...views.map((name) => inserter(name, "view")));
  if (tpch_scale === null) {
    byId("tables").append(html("p", {}, ["The examples need the tables that ", html("code", {}, ["dbo tpch"]), " makes. ", html("code", {}, ["dbo load"]), " adds your own."]));
  }
  byId("directory").textContent = directory;
  editor.setKeywords(keywords);
  if (!editor.text() && tpch_scale !== null) editor.setText(examples[1].sql);

  const menu = byId("examples");
  menu.replaceChildren(
    html("option", { value: "" }, ["Examples…"]),
    ...[...new Set(examples.map(({ group }) => group))].map((label) =>
      html("optgroup", { label }, examples.filter(({ group }) => group === label).map(({ title, sql }) => html("option", { value: sql }, [title]))),
    ),
  );
  menu.onchange = () => menu.value && editor.setText(menu.value);
}
