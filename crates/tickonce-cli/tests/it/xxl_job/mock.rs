//! An executor that answers as a test says, and requests as an executor sends them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use tickonce_testkit::wait_until;

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) path: String,
    /// In lower case.
    pub(super) head: String,
    pub(super) body: Value,
}

pub(super) struct Mock {
    pub(super) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

pub(super) fn good() -> Option<Value> {
    Some(json!({ "code": 200 }))
}

pub(super) fn bad(message: &str) -> Option<Value> {
    Some(json!({ "code": 500, "msg": message }))
}

impl Mock {
    /// With no answer, it hangs up. Like the Java executor, it calls its JSON HTML.
    pub(super) fn start(answer: impl Fn(&Request) -> Option<Value> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let serve = move |mut stream: TcpStream| {
            let (head, body) = message(&stream)?;
            let request = Request {
                path: head.split(' ').nth(1).unwrap_or_default().into(),
                head: head.to_lowercase(),
                body,
            };
            seen.lock().unwrap().push(request.clone());
            answer(&request).map_or(Ok(()), |reply| {
                send(
                    &mut stream,
                    "HTTP/1.1 200 OK\r\ncontent-type: text/html",
                    &reply,
                )
            })
        };
        thread::spawn(move || {
            for stream in listener.incoming().take(10_000) {
                stream.and_then(&serve).ok();
            }
        });
        Self { url, requests }
    }

    pub(super) fn requests(&self, path: &str) -> Vec<Request> {
        let mut requests = self.requests.lock().unwrap().clone();
        requests.retain(|request| request.path == path);
        requests
    }

    pub(super) fn wait(&self, path: &str, count: usize) -> Vec<Request> {
        wait_until(path, || {
            Some(self.requests(path)).filter(|all| all.len() >= count)
        })
    }
}

/// The settings for an app with these executors.
pub(super) fn app(name: &str, addresses: &[&str]) -> String {
    format!("apps.{name}.addresses = {addresses:?}\n")
}

pub(super) fn connect(admin: &str) -> TcpStream {
    TcpStream::connect(admin.strip_prefix("http://").unwrap()).unwrap()
}

pub(super) fn head(path: &str, token: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nXXL-JOB-ACCESS-TOKEN: {token}")
}

pub(crate) fn post(admin: &str, path: &str, token: &str, body: &Value) -> Value {
    let mut stream = connect(admin);
    send(&mut stream, &head(path, token), body).unwrap();
    message(&stream).unwrap().1
}

pub(super) fn call_back(admin: &str, token: &str, run: &Request, code: u32) {
    let body = json!([{ "logId": run.body["logId"], "logDateTim": 0, "handleCode": code }]);
    assert_eq!(post(admin, "/api/callback", token, &body)["code"], 200);
}

fn send(stream: &mut TcpStream, head: &str, body: &Value) -> io::Result<()> {
    let body = body.to_string();
    let message = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(message.as_bytes())
}

pub(super) fn message(stream: &TcpStream) -> io::Result<(String, Value)> {
    let (mut reader, mut head, mut body) = (BufReader::new(stream), String::new(), Vec::new());
    while reader.read_line(&mut head)? > 2 {}
    let length =
        (head.lines()).find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    Ok((head, serde_json::from_slice(&body).unwrap_or_default()))
}
