"""A loopback server that answers for pull requests and commits as GitHub's REST API documents."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPOSITORY = "vllm-project/vllm"
HEAD = "6dcb09b5b57875f334f61aebed695e2e4193db5e"


class GitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.head, self.diff, self.state = HEAD, "", {"state": "open", "merged": False}
        self.requests = []
        self.next_replies = []
        """The status and headers of each of the next requests, in place of its answer."""
        self.after_diff = lambda: None

    def answer(self, path, accept):
        resource = path.removeprefix("/api/v3").removeprefix(f"/repos/{REPOSITORY}/")
        resource = resource.removeprefix("/repositories/1/")
        page = f"https://github.com/{REPOSITORY}"
        if resource == "pulls/12345":
            document = {"html_url": f"{page}/pull/12345", "head": {"sha": self.head}, **self.state}
            document |= {"title": "Use bigger blocks", "body": "They are faster.\r\n"}
        elif f"commits/{self.head}".startswith(resource):
            document = {"html_url": f"{page}/commit/{self.head}", "sha": self.head}
            document |= {"commit": {"message": "Use bigger blocks"}}
        else:
            return 422 if resource.startswith("commits/") else 404, '{"message": "Not Found"}'
        if accept != "application/vnd.github.diff":
            return 200, json.dumps(document)
        diff = self.diff
        self.after_diff()
        return 200, diff


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.headers)
        if self.server.next_replies:
            (status, headers), text = self.server.next_replies.pop(0), '{"message": "No"}'
        else:
            (status, text), headers = self.server.answer(self.path, self.headers["Accept"]), {}
        self.send_response(status)
        for name, value in {"Content-Length": len(text.encode()), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def running_github():
    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
