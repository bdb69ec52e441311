//! What users rely on, against its copy in dev/snapshots/.
//!
//! After a change that breaks nobody: `UPDATE_EXPECT=1 scripts/test snapshots`

use expect_test::expect_file;

use crate::dashboard::Server;
use crate::site::Site;

/// A command's help, and that of all beneath it.
fn help(site: &Site, command: &[&str]) -> String {
    let args = [command, &["--help"]].concat();
    // The help shows the values of some variables.
    let output = site.command(&args).env_clear().output().unwrap();
    assert!(output.status.success(), "{args:?}");
    let text = String::from_utf8(output.stdout).unwrap();

    let listed = text.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let beneath: String = (names.filter(|name| *name != "help"))
        .map(|name| help(site, &[command, &[name]].concat()))
        .collect();
    format!("$ tickonce {}\n{text}\n{beneath}", args.join(" "))
}

#[test]
fn every_help_is_as_recorded() {
    expect_file!["../../../../dev/snapshots/help.txt"].assert_eq(&help(&Site::new(""), &[]));
}

#[test]
fn the_openapi_document_is_as_recorded() {
    let site = Site::new("");
    let server = Server::start(&site, "a", &[]);
    let (status, mut document) = server.get("", "/api/v1/openapi.json");
    assert_eq!(status, 200);
    document.sort_all_objects();
    expect_file!["../../../../dev/snapshots/openapi.json"].assert_eq(&format!("{document:#}\n"));
}
