//! Each store behind its own client: how to load it, dump it, and make it look newer.

use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection};
use tickonce_testkit::{Etcd, Flavor, MySql, Postgres, Redis, ZooKeeper};

pub(super) type Commands = Vec<Vec<String>>;
type Client = dyn Fn(&[&str]) -> String;

pub(super) struct Server {
    pub(super) name: &'static str,
    pub(super) url: String,
    client: Box<Client>,
    dump: fn(&Self) -> Commands,
    pub(super) make_newer: &'static [&'static str],
}

const NEWER_TABLES: &[&str] = &["UPDATE tickonce_schema SET version = 99"];
const TABLES: [(&str, &str); 3] = [
    (
        "records",
        "namespace, kind, name, version, wake, head_route, flags, state, spec, bucket",
    ),
    (
        "runs",
        "namespace, sequence, job_key, job, finished, body, output",
    ),
    (
        "locks",
        "namespace, name, owner, token, expires, waiter, waiter_expires",
    ),
];

/// Gives the commands that would make every key again.
const REDIS_DUMP: &str = r#"
local keys, lines = redis.call('KEYS', '*'), {}
local function add(...) lines[#lines + 1] = cjson.encode({...}) end
local function pairs_of(list, each) for n = 1, #list, 2 do each(list[n], list[n + 1]) end end
table.sort(keys)
for _, key in ipairs(keys) do
  local kind = redis.call('TYPE', key).ok
  if key:find('barrier$') then
  elseif kind == 'string' then add('SET', key, redis.call('GET', key))
  elseif kind == 'zset' then
    pairs_of(redis.call('ZRANGE', key, 0, -1, 'WITHSCORES'), function(a, b) add('ZADD', key, b, a) end)
  else
    pairs_of(redis.call('HGETALL', key), function(field, value)
      if not key:find('outputs$') then return add('HSET', key, field, value) end
      local bytes = value:gsub('.', function(c) return '\\' .. c:byte() end)
      add('EVAL', 'redis.call("HSET", KEYS[1], ARGV[1], "' .. bytes .. '")', '1', key, field)
    end)
  end
  local ends = redis.call('PEXPIRETIME', key)
  if ends > 0 and not key:find('barrier$') then add('PEXPIREAT', key, string.format('%.0f', ends)) end
end
return lines"#;

impl Server {
    pub(super) fn run(&self, command: &[impl AsRef<str>]) -> String {
        (self.client)(&Vec::from_iter(command.iter().map(AsRef::as_ref)))
    }

    /// In few calls, since each starts a program.
    pub(super) fn run_all(&self, commands: Commands) {
        if self.name == "redis" {
            // A script cannot run another, and one argument holds only so much.
            let is_apart = |command: &Vec<String>| command[0] == "EVAL" || command.len() > 100;
            let (apart, plain): (Commands, Commands) = commands.into_iter().partition(is_apart);
            let each = "for _, command in ipairs(cjson.decode(ARGV[1])) do redis.call(unpack(command)) end";
            self.run(&["EVAL", each, "0", &serde_json::json!(plain).to_string()]);
            return apart.iter().for_each(|command| drop(self.run(command)));
        }
        if !self.is_sql() {
            return commands.iter().for_each(|command| drop(self.run(command)));
        }
        for some in commands.chunks(50) {
            let statements = some
                .iter()
                .map(|sql| sql[0].trim_end().trim_end_matches(';'));
            self.run(&[Vec::from_iter(statements).join(";\n")]);
        }
    }

    pub(super) fn is_sql(&self) -> bool {
        self.make_newer == NEWER_TABLES
    }

    pub(super) fn dump(&self) -> Commands {
        (self.dump)(self)
    }

    /// `literals` is a query for the rows of a table, with each column as SQL would write it.
    fn dump_tables(&self, schema: &str, literals: fn(&str, Vec<&str>) -> String) -> Commands {
        let mut commands = vec![vec![schema.to_owned()]];
        for (table, columns) in TABLES {
            let columns = match (self.name, table) {
                ("postgres", "runs") => format!("namespace_key, {columns}"),
                _ => columns.to_owned(),
            };
            let table = format!("tickonce_{table}");
            let rows = self.run(&[literals(&table, columns.split(", ").collect())]);
            let insert = |row| vec![format!("INSERT INTO {table} ({columns}) VALUES ({row})")];
            commands.extend(rows.lines().map(insert));
        }
        commands
    }

    pub(super) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}/a.db", folder.path().display());
        let client = move |command: &[&str]| {
            let url = format!("sqlite:{}/a.db?mode=rwc", folder.path().display());
            let rows = tokio::runtime::Runtime::new().unwrap().block_on(async {
                let mut db = SqliteConnection::connect(&url).await.unwrap();
                let query = sqlx::raw_sql(AssertSqlSafe(command[0]));
                let rows = query.fetch_all(&mut db).await.unwrap();
                db.close().await.unwrap();
                rows
            });
            String::from_iter(rows.iter().map(|row| row.get::<String, _>(0) + "\n"))
        };
        let dump = |server: &Self| {
            let schema = include_str!("../../../../tickonce/src/store/sqlite/schema.sql");
            server.dump_tables(schema, |table, columns| {
                let cells = columns.join(") || ', ' || quote(");
                format!("SELECT quote({cells}) FROM {table} ORDER BY 1")
            })
        };
        Self {
            name: "sqlite",
            url,
            client: Box::new(client),
            dump,
            make_newer: NEWER_TABLES,
        }
    }

    pub(super) fn postgres() -> Self {
        let server = Postgres::start();
        let dump = |server: &Self| {
            let schema = include_str!("../../../../tickonce/src/store/postgres/schema.sql");
            server.dump_tables(schema, |table, columns| {
                let cells = columns.join(") || ', ' || quote_nullable(");
                format!("SELECT quote_nullable({cells}) FROM {table} ORDER BY 1")
            })
        };
        let url = server.url();
        let client = Box::new(move |command: &[&str]| server.sql(command[0]));
        Self {
            name: "postgres",
            url,
            client,
            dump,
            make_newer: NEWER_TABLES,
        }
    }

    pub(super) fn mysql(flavor: Flavor) -> Self {
        let server = MySql::start(flavor);
        let dump = |server: &Self| {
            let schema = include_str!("../../../../tickonce/src/store/mysql/schema.sql");
            // A command that began with a comment would be taken for an option.
            let schema = &schema[schema.find("CREATE").unwrap()..];
            server.dump_tables(schema, |table, columns| {
                let cell = |column: &&str| match *column {
                    "output" => "IFNULL(CONCAT('X''', HEX(output), ''''), 'NULL')".to_owned(),
                    column => format!("CONVERT(QUOTE({column}) USING utf8mb4)"),
                };
                let cells = Vec::from_iter(columns.iter().map(cell)).join(", ");
                format!("SELECT CONCAT_WS(', ', {cells}) FROM {table} ORDER BY 1")
            })
        };
        let url = server.url();
        let client = Box::new(move |command: &[&str]| server.sql(command[0]));
        Self {
            name: "mysql",
            url,
            client,
            dump,
            make_newer: NEWER_TABLES,
        }
    }

    pub(super) fn redis() -> Self {
        let server = Redis::start();
        let dump = |server: &Self| {
            let lines = server.run(&["EVAL", REDIS_DUMP, "0"]);
            let mut commands: Commands = (lines.lines().map(serde_json::from_str))
                .map(Result::unwrap)
                .collect();
            // A hash has no order, and a key must be there before it can expire.
            commands.sort_by_key(|command| (command[0] == "PEXPIREAT", command.clone()));
            commands
        };
        let url = server.url();
        let client = Box::new(move |command: &[&str]| server.cli(command));
        let make_newer = &["SET", "tickonce:{default}:schema", "99"];
        Self {
            name: "redis",
            url,
            client,
            dump,
            make_newer,
        }
    }

    pub(super) fn zookeeper() -> Self {
        let server = ZooKeeper::start();
        let dump = |server: &Self| {
            let create = |path: &str| {
                let data = server.run(&["get", path]).trim().replace("null", "");
                let words = ["create", path, &data]
                    .into_iter()
                    .filter(|word| !word.is_empty());
                words.map(String::from).collect()
            };
            let paths = server.run(&["ls", "-R", "/tickonce"]);
            paths
                .lines()
                .filter(|line| line.starts_with('/'))
                .map(create)
                .collect()
        };
        let url = server.url();
        let client = Box::new(move |command: &[&str]| server.cli(command));
        let make_newer = &["create", "/tickonce/default/.schema", "99"];
        Self {
            name: "zookeeper",
            url,
            client,
            dump,
            make_newer,
        }
    }

    pub(super) fn etcd() -> Self {
        let server = Etcd::start();
        let dump = |server: &Self| {
            let listed = server.run(&["get", "--prefix", "tickonce/"]);
            let lines = Vec::from_iter(listed.lines());
            let put = |pair: &[&str]| ["put", pair[0], pair[1]].map(String::from).to_vec();
            lines.chunks(2).map(put).collect()
        };
        let url = server.url();
        let client = Box::new(move |command: &[&str]| server.cli(command));
        let make_newer = &["put", "tickonce/default/schema", "99"];
        Self {
            name: "etcd",
            url,
            client,
            dump,
            make_newer,
        }
    }
}
