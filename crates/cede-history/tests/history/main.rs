//! Each test runs on SQLite and on a real PostgreSQL, whose programs `cargo xtask test` provides.

/// Makes the tests `NAME::sqlite` and `NAME::postgres` of each `async fn NAME(&Database)`.
macro_rules! on_both_databases {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::databases::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$name(&Database::sqlite()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$name(&Database::postgres()).await;
            }
        }
    )+};
}

mod advice;
mod databases;
mod fates;
mod folding;
mod hours;
mod memos;
mod migrations;
mod paging;
