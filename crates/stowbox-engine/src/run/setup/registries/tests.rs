use std::fs;
use std::path::Path;

use secrecy::ExposeSecret;
use stowbox_model::request::setup::Setup;

use super::*;
use crate::run::setup::inputs::ProjectFolder;

fn read(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Registries> {
    let home = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let own = [("HOME", home.path().to_str().unwrap())];
    let host =
        variables.iter().chain(&own).map(|(name, value)| (name.to_string(), value.to_string()));
    let mut request = RunRequest::default();
    request.sandbox.setup = Setup::Commands(Vec::new());
    let plan = Plan::new(&request, &ProjectFolder::open(home.path()).unwrap(), Path::new(""));
    Registries::read(&Variables(host.collect()), &request, &plan)
}

/// Shows all that the sandbox gets, with each placeholder as `<HOST VALUE>`.
fn inside(registries: &Registries) -> String {
    let variables = registries.variables.iter().map(|(name, value)| format!("{name}={value}\n"));
    let files = registries.files.iter().map(|file| String::from_utf8_lossy(&file.content).into());
    let text: String = variables.chain(files).collect();
    assert!(!text.contains("SECRET"), "{text}");
    registries.secrets().iter().fold(text, |text, secret| {
        let value = (secret.value)().unwrap();
        text.replace(
            &secret.placeholder,
            &format!("<{} {}>", secret.hosts[0], value.expose_secret()),
        )
    })
}

#[test]
fn an_npmrc_is_read_as_people_save_it() {
    let npmrc = "\u{feff}registry=https://old.test/\r\n\r\n; registry=https://comment.test/\r\n\
                 @acme:registry = \"http://acme.test/npm/\"\r\n\
                 //acme.test/npm/:_authToken=${TOKEN} # mine\r\n\
                 //b.test/:username=u\r\n//b.test/:_password=cA==\r\n\
                 //c.test/:_authToken=${UNSET}\r\nkey=SECRET\r\n";
    let variables = [("TOKEN", "SECRET"), ("NPM_CONFIG_REGISTRY", "https://new.test")];
    assert_eq!(
        inside(&read(&[(".npmrc", npmrc)], &variables).unwrap()),
        "npm_config_globalconfig=/etc/stowbox/npmrc\n\
         //acme.test/npm/:_authToken=<acme.test:80 SECRET>\n//b.test/:_auth=<b.test:443 dTpw>\n\
         @acme:registry=http://acme.test/npm/\nregistry=https://new.test/\n"
    );
}

#[test]
fn an_index_gets_its_login_from_its_url_a_variable_or_netrc() {
    let files = [
        (
            ".config/pip/pip.conf",
            "[global]\r\nindex_url: https://me:SECRET%40@a.test/\r\nextra-index-url =\r\n  \
             https://b.test/\r\n  /srv/wheels\r\n  https://c.test/\r\nproxy = http://u:SECRET@p.test",
        ),
        (".netrc", "machine b.test\n login b password SECRET\ndefault login x password SECRET"),
        (".config/uv/uv.toml", "[[index]]\nname = 'my-own'\nurl = 'https://d.test/'\n"),
    ];
    let variables =
        [("UV_INDEX_MY_OWN_PASSWORD", "SECRET"), ("UV_INDEX", "e=https://SECRET@e.test/")];
    assert_eq!(
        inside(&read(&files, &variables).unwrap()),
        "UV_INDEX=e=https://<e.test:443 SECRET:>@e.test/\n\
         [global]\nindex-url = https://<a.test:443 me:SECRET@>@a.test/\n\
         extra-index-url = https://<b.test:443 b:SECRET>@b.test/ https://c.test/\n\
         [[index]]\nname = \"my-own\"\nurl = \"https://<d.test:443 :SECRET>@d.test/\"\n"
    );
}

#[test]
fn cargos_publishing_token_and_the_hosts_folders_stay_outside() {
    let files = [
        (".cargo/config.toml", "source.crates-io.replace-with = 'v'\nsource.v.directory = '/v'"),
        (".cargo/credentials.toml", "registry.token = 'SECRET'"),
    ];
    let registries = read(&files, &[]).unwrap();
    assert_eq!((inside(&registries).as_str(), registries.secrets().len()), ("", 0));
}

#[test]
fn an_error_names_the_setting_and_quotes_no_credential() {
    let broken = [(".cargo/credentials.toml", "\ntoken = \"SECRET")];
    for (result, place) in [
        (read(&broken, &[]), "credentials.toml, line 2"),
        (read(&[], &[("PIP_INDEX_URL", "https://u:SECRET@a.test:port/")]), "pip setting index-url"),
        (read(&[], &[("UV_INDEX", "https://a.test/simple?token=SECRET")]), "UV_INDEX for a.test"),
    ] {
        let message = result.err().unwrap().message;
        assert!(message.contains(place) && !message.contains("SECRET"), "{message}");
    }
}
