//! Commands that look after the host that they run on, and so are wrong on one node of several.

const PROGRAMS: [&str; 27] = [
    "apt",
    "apt-get",
    "certbot",
    "df",
    "dnf",
    "du",
    "fstrim",
    "journalctl",
    "logrotate",
    "logwatch",
    "mandb",
    "ntpdate",
    "reboot",
    "run-parts",
    "sa1",
    "sa2",
    "service",
    "shutdown",
    "smartctl",
    "sysctl",
    "systemctl",
    "systemd-tmpfiles",
    "tmpreaper",
    "tmpwatch",
    "unattended-upgrade",
    "updatedb",
    "yum",
];
/// Words that come before a program.
const WRAPPERS: [&str; 9] = [
    "sudo", "nice", "ionice", "nohup", "env", "exec", "then", "else", "do",
];
const OWN_FOLDERS: [&str; 4] = ["/tmp", "/var/tmp", "/var/log", "/var/cache"];

/// The first such program in the command.
pub(super) fn program(command: &str) -> Option<&str> {
    command
        .split([';', '|', '&', '(', '`', '{'])
        .find_map(|simple| {
            let is_lead = |word: &&str| {
                WRAPPERS.contains(word)
                    || word.contains('=')
                    || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            };
            let mut words = simple
                .split_whitespace()
                .map(|word| word.trim_matches(['"', '\'', ')']))
                .skip_while(is_lead);
            let program = words.next()?.rsplit('/').next()?;
            let is_own = |path: &str| {
                OWN_FOLDERS
                    .iter()
                    .any(|folder| std::path::Path::new(path).starts_with(folder))
            };
            let looks_after_host = match program {
                "find" | "rm" => words.any(is_own),
                "docker" | "podman" => words.any(|word| word == "prune"),
                _ => PROGRAMS.contains(&program),
            };
            looks_after_host.then_some(program)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_counts_only_where_it_is_run() {
        for (command, found) in [
            ("/usr/sbin/logrotate /etc/logrotate.conf", Some("logrotate")),
            ("test -d /srv && nice -n 19 df -h | mail ops", Some("df")),
            ("echo $(LC_ALL=C df)", Some("df")),
            ("find /var/log/app -mtime +7 -delete", Some("find")),
            ("docker system prune -f", Some("docker")),
            ("find /mnt/shared /tmpl -delete", None),
            ("./report --service df >> /var/log/report", None),
        ] {
            assert_eq!(program(command), found, "{command}");
        }
    }
}
