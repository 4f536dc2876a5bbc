//! Which requests get the GitHub token.

use serde_json::{Value, json};
use stowbox_git::forge::{
    ApiRequest, Denial, ForgeError, ForgeKind, GitHubLookup, IdLookup, Ids, JobChange, TokenScope,
};

use crate::support::{BRANCH, Fake, RUN, TOKEN, WANTED, client, repository, token};

/// Repository 42, whose branch `work` has pull request 7.
struct Known;

impl IdLookup for Known {
    fn repository(&self) -> Result<Ids, ForgeError> {
        Ok(Ids { number: 42, node_id: "R_ours".into() })
    }

    fn pull_request(&self) -> Result<Option<Ids>, ForgeError> {
        Ok(Some(Ids { number: 7, node_id: "PR_ours".into() }))
    }

    fn allow(&self, _: JobChange) -> Result<(), Denial> {
        Ok(())
    }
}

/// Judges a request written as `METHOD TARGET [BODY]`.
fn check_on(site: &str, request: &str) -> Result<(), Denial> {
    let mut parts = request.splitn(3, ' ');
    let [method, target, body] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let repository = &repository(ForgeKind::GitHub, site, "acme/shop");
    TokenScope { repository, branch: "work", is_read_only: false, lookup: &Known }
        .check(&ApiRequest { method, target, body: body.as_bytes() })
}

fn check(request: &str) -> Result<(), Denial> {
    check_on("https://github.com", request)
}

fn graphql(query: &str, variables: Value) -> Result<(), Denial> {
    check(&format!("POST /graphql {}", json!({"query": query, "variables": variables})))
}

/// The lines of a table, with `REPO` written out for GraphQL.
fn cases(table: &str) -> impl Iterator<Item = String> {
    let repository = r#"repository(owner: "acme", name: "shop")"#;
    table.trim().lines().map(move |line| line.trim().replace("REPO", repository))
}

#[test]
fn rest_reads_the_repository_and_works_on_the_runs_pull_request() {
    for request in cases(
        r#"
        GET /repos/Acme/Shop
        GET /repos/acme/shop/pulls/3/files?per_page=100
        GET /repos/acme/shop/contents/docs/50%25.md?ref=work
        GET /repos/acme/shop/compare/main...fix%2Fa
        GET /repos/acme/shop/actions/runs/1/logs
        GET /repositories/42/issues?page=2
        POST /repos/acme/shop/pulls {"head": "acme:work", "base": "main", "title": "a: \"b\\"}
        PATCH /repos/acme/shop/pulls/7 {"title": "New"}
        POST /repos/acme/shop/issues/7/comments {"body": "Done"}
        "#,
    ) {
        check(&request).expect(&request);
    }
}

#[test]
fn rest_does_nothing_else() {
    for request in cases(
        r#"
        PUT /repos/acme/shop/contents/a.txt {}
        POST /repos/acme/shop/git/refs {}
        DELETE /repos/acme/shop/git/refs/heads/main
        PUT /repos/acme/shop/pulls/7/merge {}
        PUT /repos/acme/shop/pulls/7/update-branch {}
        POST /repos/acme/shop/merges {}
        POST /repos/acme/shop/releases {}
        POST /repos/acme/shop/pulls/7/reviews {"body": "Fine"}
        PATCH /repos/acme/shop {"private": false}
        PATCH /repos/acme/shop/pulls/8 {"title": "New"}
        PATCH /repos/acme/shop/pulls/7 {"state": "closed"}
        POST /repos/acme/shop/issues/70/comments {"body": "Hi"}
        POST /repos/acme/shop/pulls {"head": "main", "base": "release"}
        POST /repos/acme/shop/pulls {"head": "other:work", "base": "main"}
        POST /repos/acme/shop/pulls {"head": "work", "base": "main", "issue": 3}
        GET /user/repos
        GET /search/code?q=secret
        GET /repos/acme/shop2
        GET /repositories/43/contents/a.txt
        GET /repos/acme/shop/hooks
        GET /repos/acme/shop/actions/variables
        GET /repos/acme/shop/issues/1/timeline
        GET /repos/acme/shop/compare/main...other:main
        GET /repos/acme/shop/compare/main...other%3Amain
        "#,
    ) {
        assert!(check(&request).is_err(), "{request}");
    }
}

#[test]
fn an_ambiguous_request_is_refused() {
    for request in cases(
        r#"
        GET /repos/acme/shop/contents/../../other/contents/a
        GET /repos/acme/shop/contents/%2E%2e/hooks
        GET /repos/acme/shop/contents/%252e%252e%252fhooks
        GET /repos/acme/shop/contents/..;/hooks
        GET /repos/acme/shop/contents/..\hooks
        GET /repos/acme/shop//pulls
        GET https://git.test/repos/acme/shop
        GET /repos/acme/shop/git/refs/heads/main?%5Fmethod=DELETE
        GET /repos/acme/shop/pulls {"head": "main"}
        POST /repos/acme/shop/pulls?head=main {"head": "work"}
        POST /repos/acme/shop/pulls {"head": "main", "\u0068ead": "work"}
        POST /repos/acme/shop/pulls head=main
        POST /graphql?query=x {"query": "{__typename}"}
        POST /graphql [{"query": "{__typename}"}]
        POST /graphql {"query": "{__typename}", "variables": "{}"}
        POST /graphql {"query": "{__typename}", "variables": {"a": {"b": 1, "b": 2}}}
        POST /graphql {"query": "{__typename} #\r{__typename}"}
        "#,
    ) {
        assert!(matches!(check(&request), Err(Denial::Unreadable { .. })), "{request}");
    }
}

#[test]
fn on_an_enterprise_server_git_and_the_web_get_no_token() {
    let check = |request: &str| check_on("https://git.test", request);
    check("GET /api/v3/repos/acme/shop").unwrap();
    check(r#"POST /api/graphql {"query": "{viewer{login}}"}"#).unwrap();
    for request in cases(
        "
        GET /acme/shop.git/info/refs?service=git-receive-pack
        POST /acme/shop.git/git-receive-pack 0000
        GET /repos/acme/shop
        GET /api/v3repos/acme/shop
        GET /api/graphql?query=%7Bviewer%7Blogin%7D%7D
        ",
    ) {
        assert!(check(&request).is_err(), "{request}");
    }
}

#[test]
fn graphql_is_read_through_aliases_fragments_and_defaults() {
    for query in cases(
        r#"
        { user: REPO { owner { login } object(expression: "main:a") { ... on Blob { text } } } }
        query A { ...Root } query B { viewer { login } } fragment Root on Query { REPO { id } }
        query($name: String = "shop") { repository(owner: "acme", name: $name) { id } }
        { node(id: "PR_ours") { ... on PullRequest { reviewThreads { nodes { isResolved } } } } }
        mutation($id: ID = "PR_ours") { addComment(input: {subjectId: $id, body: "\"Hi\""}) { clientMutationId } }
        "#,
    ) {
        graphql(&query, Value::Null).expect(&query);
    }
}

#[test]
fn graphql_reaches_no_other_repository_and_moves_no_ref() {
    for query in cases(
        r#"
        { repository(owner: "acme", name: "other") { id } }
        { REPO { id } b: repository(owner: "other", name: "shop") { id } }
        { repository: organization(login: "acme") { id } }
        { REPO { owner { repositories { nodes { name } } } } }
        { REPO { owner { repository(name: "other") { description } } } }
        { REPO { parent { object(expression: "main:a") { id } } } }
        { REPO { forks { nodes { name } } } }
        { REPO { tempCloneToken } }
        { REPO { issue(number: 1) { subIssues { nodes { body } } } } }
        { REPO { pullRequest(number: 1) { headRef { target { id } } } } }
        { REPO { ...F parent { ...F } } } fragment F on Repository { issues { nodes { title } } }
        { viewer { issues { nodes { title } } } }
        { node(id: "R_other") { id } }
        { nodes(ids: ["PR_ours", "R_other"]) { id } }
        { resource(url: "https://github.com/acme/other") { url } }
        query A { viewer { login } } mutation B { mergePullRequest(input: {pullRequestId: "PR_ours"}) { clientMutationId } }
        mutation { addComment: createCommitOnBranch(input: {subjectId: "PR_ours"}) { clientMutationId } }
        mutation { ...M } fragment M on Mutation { ... { updateRef(input: {}) { clientMutationId } } }
        mutation { enablePullRequestAutoMerge(input: {pullRequestId: "PR_ours"}) { clientMutationId } }
        mutation { updatePullRequest(input: {pullRequestId: "PR_ours", labelIds: ["L"]}) { clientMutationId } }
        mutation { addComment(input: {subjectId: "PR_other", body: ""}) { clientMutationId } }
        mutation { addComment(input: {subjectId: "PR_ours", body: ""}) { subject { id } } }
        mutation { createPullRequest(input: {repositoryId: "R_other", headRefName: "work"}) { clientMutationId } }
        mutation { createPullRequest(input: {repositoryId: "R_ours", headRefName: "main"}) { clientMutationId } }
        "#,
    ) {
        let denial = graphql(&query, Value::Null).expect_err(&query);
        assert!(!matches!(denial, Denial::Unreadable { .. }), "{query}: {denial}");
    }
}

#[test]
fn a_given_variable_beats_its_default() {
    let query =
        r#"query($name: String = "shop") { repository(owner: "acme", name: $name) { id } }"#;
    for name in [json!("other"), json!(["shop"]), Value::Null] {
        let denial = graphql(query, json!({"name": name})).unwrap_err();
        assert_eq!(denial.to_string(), "this run's token covers only the repository acme/shop");
    }
}

#[test]
fn a_search_must_stay_in_the_repository() {
    let search = |text: &str| {
        let query = "query($q: String!) { search(query: $q, type: ISSUE) { issueCount } }";
        graphql(query, json!({"q": text}))
    };
    search(r#"( login ) label:"help wanted" repo:acme/shop state:open"#).unwrap();
    for text in cases(
        r#"
        login
        repo:acme/shop2
        repo:acme/shop repo:acme/other
        repo:acme/shop org:acme
        repo:acme/shop OR login
        NOT repo:acme/shop
        -repo:acme/shop
        -( repo:acme/shop )
        -( ")" repo:acme/shop
        " repo:acme/shop "
        "#,
    ) {
        assert!(search(&text).is_err(), "{text}");
    }
}

#[test]
fn malformed_or_enormous_graphql_is_refused() {
    let doubling: String =
        (0..30).map(|n| format!("fragment F{n} on Query {{ ...F{0} ...F{0} }}", n + 1)).collect();
    let enormous = [
        "{a".repeat(50_000),
        format!("{{a(b: {})}}", "[".repeat(50_000)),
        format!("{{a(b: {})}}", "{c:".repeat(50_000)),
        format!("query($a: {}) {{a}}", "[".repeat(50_000)),
        format!("{{ {} }}", "__typename ".repeat(50_000)),
        format!("{{ __typename }} #{}", "x".repeat(TokenScope::MAX_BODY_BYTES)),
        format!("{{ ...F0 }} {doubling} fragment F30 on Query {{ __typename }}"),
    ];
    let malformed = cases(
        r#"
        { viewer { login }
        { ...Missing }
        { ...F } fragment F on Query { ...F }
        { ...F } fragment F on Query { __typename } fragment F on Query { __typename }
        { repository(owner: "acme", name: "shop", name: "other") { id } }
        { repository(owner: "acme", name: """shop""") { id } }
        subscription { __typename }
        type Query { a: Int }
        "#,
    );
    for query in malformed.chain(enormous).chain([String::new()]) {
        let outcome = graphql(&query, Value::Null);
        assert!(matches!(outcome, Err(Denial::Unreadable { .. })), "{query:.80}: {outcome:?}");
    }
}

#[test]
fn the_lookup_notices_a_new_pull_request_and_then_stops_asking() {
    let fake = Fake::start(ForgeKind::GitHub);
    let lookup =
        GitHubLookup::new(&fake.repository, BRANCH, vec![RUN.into()], token(TOKEN), client());
    let scope = TokenScope {
        repository: &fake.repository,
        branch: BRANCH,
        is_read_only: false,
        lookup: &lookup,
    };
    let target = "/api/v3/repos/acme/shop/pulls/1";
    let edit = ApiRequest { method: "PATCH", target, body: b"{}" };
    assert!(matches!(scope.check(&edit), Err(Denial::OtherPullRequest { .. })));

    fake.forge.open_or_update(&WANTED).unwrap();
    scope.check(&edit).unwrap();
    fake.tell("fail", json!({"status": 429, "count": 100}));
    scope.check(&edit).unwrap();

    let by_id = ApiRequest { method: "GET", target: "/api/v3/repositories/1", body: b"" };
    assert!(scope.check(&by_id).unwrap_err().is_temporary());
}

#[test]
fn a_read_only_run_gets_queries_and_no_mutation() {
    let repository = &repository(ForgeKind::GitHub, "https://github.com", "acme/shop");
    let scope = TokenScope { repository, branch: "work", is_read_only: true, lookup: &Known };
    let check = |query: &str| {
        let body = json!({"query": query}).to_string();
        scope.check(&ApiRequest { method: "POST", target: "/graphql", body: body.as_bytes() })
    };
    check(r#"{ repository(owner: "acme", name: "shop") { name } }"#).unwrap();
    let comment = r#"mutation { addComment(input: {subjectId: "x", body: "a"}) { __typename } }"#;
    assert!(matches!(check(comment), Err(Denial::ReadOnly)));
}
