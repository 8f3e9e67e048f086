//! A statement that waits for another writer.

use crate::support::{Scratch, exact};

#[test]
fn a_cancellation_ends_the_wait() {
    let database = Scratch::new();
    let _other = database.store().begin().unwrap();
    let query = database.query("CREATE TABLE t (x INTEGER)", &exact()).unwrap();
    query.handle().cancel();
    // Had it waited to the end, the error would be that another process is writing.
    assert_eq!(query.finish().unwrap_err().to_string(), "cancelled; nothing was changed");
}
