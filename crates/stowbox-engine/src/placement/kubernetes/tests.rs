//! Servers and simulated pods, with the real PostgreSQL and no Kubernetes.

use std::collections::BTreeMap;
use std::net::TcpListener;

use jiff::Timestamp;
use serde_json::json;
use stowbox_files::WorkspacePath;
use stowbox_model::duration::after;
use stowbox_model::error::{ErrorKind, Result};
use stowbox_model::names::RunId;
use stowbox_model::page::{Paging, RunFilter};
use stowbox_model::progress::RunProgress;
use stowbox_model::protocol::Attachment;
use stowbox_model::record::{Record, State};
use stowbox_model::request::RunRequest;
use stowbox_model::secret::SecretValue;
use stowbox_model::variables::Variables;
use tempfile::TempDir;

use super::Kubernetes;
use super::assignment::{self, PodLoss};
use super::calls::{Enrolment, PodReport, RunState, ServerCall, ServerClient};
use super::wire::key_of;
use crate::config::credentials::Credentials;
use crate::service::engine::Engine;
use crate::service::principal::Principal;
use crate::state::database::{Entry, PodRow, WorkspaceRow};
use crate::state::home::Home;
use crate::state::postgres::testing::new_test_database;

struct Installation {
    folder: TempDir,
    variables: Variables,
    server: Engine,
    cluster: Kubernetes,
    address: String,
}

impl Installation {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        let template = json!({
            "metadata": {"namespace": "test", "labels": {"stowbox/installation": "test"}},
            "spec": {"containers": [{"name": "keeper"}, {"name": "guest"}], "volumes": [{"name": "key"}, {"name": "state"}]},
        });
        std::fs::write(path("pod.json"), template.to_string()).unwrap();
        std::fs::write(path("key"), [7; 32]).unwrap();
        let variables = named([
            ("STOWBOX_HOME", path("server")),
            ("STOWBOX_DATABASE", new_test_database()),
            ("STOWBOX_KEY_FILE", path("key")),
            ("STOWBOX_POD_TEMPLATE", path("pod.json")),
            ("STOWBOX_HEARTBEAT", "1h".into()),
            ("KUBERNETES_SERVICE_HOST", "kubernetes.invalid".into()),
            ("KUBERNETES_SERVICE_PORT", "443".into()),
            ("GITEA_TOKEN", "made-up-token".into()),
        ]);
        let server = Engine::open(variables.clone(), "/".into(), Principal::User).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let cluster = Kubernetes::named_by(&variables).unwrap().unwrap();
        cluster.serve_pods_on(listener, 0);
        Self { folder, variables, server, cluster, address }
    }

    /// Puts a run on record, and assigns it a pod.
    fn admit(&self) -> PodRow {
        let (id, request) = (RunId::random().unwrap(), RunRequest::default());
        let record = Record::new(id.clone(), (&id).into(), &request);
        let row = WorkspaceRow::new(record.workspace.clone(), false);
        let mut entry = Entry { record, progress: RunProgress::default() };
        let credentials = Credentials::new(self.variables.clone(), "/".into(), None);
        let (database, assignment) =
            (self.server.database().unwrap(), (&request, &credentials, &Attachment::Detached));
        assignment::assign_first_pod(&self.cluster, &database, &mut entry, assignment).unwrap();
        database.insert_run(&entry, &request, None).and(database.save_workspace(&row)).unwrap();
        database.pod_of(&id).unwrap().unwrap()
    }

    /// Makes a call as the pod `name`, with the key of the pod `owner`.
    fn call<T: serde::de::DeserializeOwned>(
        &self,
        name: &str,
        owner: &str,
        call: &ServerCall,
    ) -> Result<T> {
        let path = |name: &str| self.folder.path().join(name).display().to_string();
        std::fs::write(path(owner), key_of(&self.server.home, owner).unwrap()).unwrap();
        let variables = named([
            ("STOWBOX_HOME", path("pod")),
            ("STOWBOX_KEY_FILE", path(owner)),
            ("STOWBOX_POD", name.into()),
            ("STOWBOX_SERVERS", self.address.clone()),
        ]);
        let servers = ServerClient::required(&variables)?;
        servers.call(&Home::open(&variables, servers.clone().capabilities())?, call, &[])
    }

    fn enrol(&self, pod: &PodRow) -> Result<Enrolment> {
        self.call(&pod.name, &pod.name, &ServerCall::Enrol(([127, 0, 0, 1], 1).into()))
    }

    fn report(&self, pod: &PodRow, mut entry: Entry, state: State) -> Result<()> {
        entry.record.state = state;
        let state = RunState { entry, workspace: None, proposals: Vec::new(), is_last: false };
        self.call(
            &pod.name,
            &pod.name,
            &ServerCall::Report(PodReport { state: Some(state.into()), log_start: 0 }),
        )
    }

    fn state_of(&self, pod: &PodRow) -> State {
        self.server.runs().get(pod.run.as_str()).unwrap().state
    }
}

fn named<const N: usize>(pairs: [(&str, String); N]) -> Variables {
    Variables(BTreeMap::from(pairs.map(|(name, value)| (name.into(), value))))
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_pod_gets_its_run_once_and_nothing_that_opens_the_database() {
    let mut cluster = Installation::new();
    let url = cluster.variables.0["STOWBOX_DATABASE"].clone();
    cluster.variables.0.insert("DATABASE_URL".into(), url);
    let pod = cluster.admit();
    let enrolment = cluster.enrol(&pod).unwrap();
    assert_eq!(
        Vec::from_iter(enrolment.assignment.credentials.variables.0.keys()),
        ["GITEA_TOKEN"]
    );

    cluster.report(&pod, enrolment.entry, State::Running).unwrap();
    assert_eq!(cluster.state_of(&pod), State::Running);
    assert_eq!(cluster.enrol(&pod).err().unwrap().kind, ErrorKind::Conflict);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_pod_speaks_for_its_own_run_alone() {
    let cluster = Installation::new();
    let (one, other) = (cluster.admit(), cluster.admit());
    let secret = ServerCall::Secret("KEY".into());
    assert!(cluster.call::<SecretValue>(&one.name, &one.name, &secret).is_ok());
    assert!(cluster.call::<SecretValue>(&other.name, &one.name, &secret).is_err());

    let others_entry = cluster.enrol(&other).unwrap().entry;
    cluster.report(&one, others_entry, State::Running).unwrap();
    assert_eq!(cluster.state_of(&other), State::Starting);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_pod_that_was_replaced_changes_nothing() {
    let cluster = Installation::new();
    let (ordered, database) = (cluster.admit(), cluster.server.database().unwrap());
    let entry = cluster.enrol(&ordered).unwrap().entry;
    let vanish = |pod| {
        assignment::record_loss(&database, pod, PodLoss::Vanished("gone".into(), Timestamp::now()))
    };
    assert_eq!(vanish(&ordered).unwrap(), None, "a sweep's old view of the pod counted");

    let enrolled = database.pod_of(&ordered.run).unwrap().unwrap();
    assert!(vanish(&enrolled).unwrap().is_some());
    assert_eq!(vanish(&enrolled).unwrap(), None, "it was replaced twice");
    let refusal = cluster.report(&enrolled, entry, State::Running).unwrap_err();
    assert_eq!(
        (refusal.kind, cluster.state_of(&enrolled)),
        (ErrorKind::Conflict, State::Finishing)
    );
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_named_lock_is_held_by_one_server_at_a_time() {
    let cluster = Installation::new();
    let mut variables = cluster.variables.clone();
    variables
        .0
        .insert("STOWBOX_HOME".into(), cluster.folder.path().join("other").display().to_string());
    let other = Engine::open(variables, "/".into(), Principal::User).unwrap();
    let meanwhile = || ["mail", "queue"].map(|name| other.try_exclusive(name, || ()).unwrap());
    assert_eq!(cluster.server.try_exclusive("mail", meanwhile).unwrap(), Some([None, Some(())]));
    assert_eq!(meanwhile(), [Some(()), Some(())]);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn among_ten_thousand_sandboxes_a_sweep_and_a_list_read_only_what_they_return() {
    let cluster = Installation::new();
    let (server, database) = (&cluster.server, cluster.server.database().unwrap());
    let pods: Vec<_> = (0..10_000).map(|_| cluster.admit()).collect();
    // A few take the whole way over the wire. Of the rest, there is only the heartbeat's statement.
    for pod in &pods[..100] {
        cluster.report(pod, cluster.enrol(pod).unwrap().entry, State::Running).unwrap();
    }
    let next_check = after(Timestamp::now(), cluster.cluster.heartbeat_timeout());
    assert!(pods.iter().all(|pod| database.record_heartbeat(&pod.name, next_check).unwrap()));
    let expired = WorkspaceRow {
        expires_at: Some(Timestamp::now()),
        ..WorkspaceRow::new("old".parse().unwrap(), true)
    };
    database.save_workspace(&expired).unwrap();
    for pod in &pods[..3] {
        let mut entry = database.entry(&pod.run).unwrap();
        (entry.record.state, entry.progress.due_at) = (State::Done, Some(Timestamp::now()));
        database.update_run(&entry).unwrap();
    }

    let rows = database.rows_read_by(|| {
        let sweep = server.sweeper().sweep_in_background(false).unwrap();
        assert_eq!((sweep.errors, sweep.expired_workspaces), (vec![], vec![expired.name.clone()]));
    });
    assert!((4..50).contains(&rows), "a sweep read {rows} rows");
    for states in [vec![], vec![State::Running], vec![State::Starting, State::Running]] {
        let rows = database.rows_read_by(|| {
            let filter = RunFilter { states: states.clone(), ..RunFilter::default() };
            let page =
                server.runs().page(filter, &Paging { limit: Some(20), cursor: None }).unwrap();
            assert_eq!(page.items.len(), 20);
        });
        assert!((20..200).contains(&rows), "a list of {states:?} read {rows} rows");
    }
    assert!(
        database.rows_read_by(|| drop(server.runs().list(true))) > 10_000,
        "the count sees nothing"
    );
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_cluster_uploads_no_file_that_its_workspace_ignores() {
    let cluster = Installation::new();
    let path = |name: &str| cluster.folder.path().join(name).display().to_string();
    std::fs::create_dir(path("code")).unwrap();
    std::fs::write(path("code/.gitignore"), ".env").unwrap();
    std::fs::write(path("code/.env"), "private").unwrap();
    let open = |mut variables: Variables| {
        variables.0.insert("STOWBOX_STORE".into(), path("bucket"));
        Engine::open(variables, "/".into(), Principal::User).unwrap()
    };
    let laptop = open(named([("STOWBOX_HOME", path("laptop")), ("PATH", "/usr/bin:/bin".into())]));
    let name = "w".parse().unwrap();
    laptop.workspaces().create(&name, Some(path("code").as_ref())).unwrap();

    let mut variables = cluster.variables.clone();
    variables.0.insert("PATH".into(), "/usr/bin:/bin".into());
    let server = open(variables);
    let workspaces = server.workspaces();
    let parse = |path: &str| WorkspacePath::parse(path).unwrap();
    let put = |path| workspaces.put_file(&name, &parse(path), &b"private"[..]);
    for ignored in [".env", "app/.env"] {
        assert!(put(ignored).unwrap_err().message.contains("git ignores"), "{ignored}");
    }
    put("notes").unwrap();
    let listed = workspaces.list_files(&"w".parse().unwrap(), &parse("/workspace")).unwrap();
    let names = listed.iter().map(|entry| entry.name.to_str().unwrap());
    assert_eq!(Vec::from_iter(names), [".gitignore", "notes"]);
}
