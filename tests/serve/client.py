"""What the page asks of the server, for the tests that need no browser."""

import base64
import http.client
import json
from urllib.parse import urlencode

import numpy as np


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        with connection.getresponse() as response:
            answer = response.status, response.read()
        connection.close()
        return answer

    def upload(self, text, **query):
        status, body = self.send(f"/api/table?{urlencode(query)}", text.encode())
        assert status == 200, body
        self.table = json.loads(body)
        return self

    def ask(self, path, expected=200, **question):
        status, body = self.send(f"/api/{path}", json.dumps({"table": self.table["table"], **question}))
        assert status == expected, body
        return body if path.startswith("download") else json.loads(body)


def floats(reply, name):
    return np.frombuffer(base64.b64decode(reply["picture"][name]))


def estimates(reply):
    return [parameter["value"] for parameter in reply["parameters"]]
