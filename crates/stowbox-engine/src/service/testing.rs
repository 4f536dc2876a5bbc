//! What the engine's own tests share.

use crate::service::principal::Principal;
use crate::state::postgres::testing::new_test_database;

/// Returns an engine whose state lasts as long as the folder.
pub(crate) fn scratch_engine() -> (tempfile::TempDir, super::engine::Engine) {
    let folder = tempfile::tempdir().unwrap();
    let home = ("STOWBOX_HOME".to_owned(), folder.path().display().to_string());
    let is_on_postgres = std::env::var("STOWBOX_TEST_DATABASE").is_ok_and(|it| it == "postgres");
    let database = is_on_postgres.then(|| ("STOWBOX_DATABASE".to_owned(), new_test_database()));
    let variables =
        stowbox_model::variables::Variables([home].into_iter().chain(database).collect());
    let engine = super::engine::Engine::open(variables, folder.path().into(), Principal::User);
    (folder, engine.unwrap())
}
