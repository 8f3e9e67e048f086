TPC-DS at scale 1. Its queries are not ours to publish; name a folder of them with --queries.
-- files tpcgen-cli
tpcgen-cli tpcds parquet --scale-factor 1 --quiet --output-dir . && rm -f dbgen_version.parquet
