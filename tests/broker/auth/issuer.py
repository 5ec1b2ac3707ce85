"""An OpenID issuer on loopback, which signs whatever it is asked to."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

AUDIENCE = "leveret"
EVERYTHING = "configure:*/* write:*/*/* read:*/*/*"


class Issuer:
    def __init__(self, tls=None):
        self.keys = {"rsa": rsa.generate_private_key(65537, 2048), "ec": ec.generate_private_key(ec.SECP256R1())}
        self.also_published = []
        self.is_down = False
        self.requests = []
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests.append(self.path)
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(json.dumps(issuer.document(self.path)).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/realm"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def document(self, path):
        if path == "/realm/.well-known/openid-configuration":
            return {"issuer": self.url, "jwks_uri": self.url + "/keys"}
        own = [
            jwt.get_algorithm_by_name(algorithm_of(key)).to_jwk(key.public_key(), as_dict=True) | {"kid": name}
            for name, key in self.keys.items()
        ]
        return {"keys": own + self.also_published}

    def claims(self, scopes=EVERYTHING, seconds=600, **more):
        """A claim of None is left out."""
        scope = " ".join(f"{AUDIENCE}.{each}" for each in scopes.split())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "shop", "exp": int(time.time()) + seconds, "scope": scope}
        return {name: value for name, value in (usual | more).items() if value is not None}

    def token(self, *args, kid="rsa", key=None, **more):
        key = key or self.keys[kid]
        return jwt.encode(self.claims(*args, **more), loaded(key), algorithm_of(key), {"kid": kid} if kid else None)

    def bad_tokens(self):
        """By what the refusal says."""
        head, _, signature = self.token("read:*/*").split(".")
        return {
            "Signature verification failed": self.token(kid="ec", key=ec.generate_private_key(ec.SECP256R1())),
            "verification failed": f"{head}.{self.token().split('.')[1]}.{signature}",
            "has expired": self.token(seconds=-1),
            "unsigned": jwt.encode(self.claims(), None, "none", {"kid": "rsa"}),
            "Audience": self.token(aud="billing"),
            '"aud"': self.token(aud=None),
            "issuer": self.token(iss=self.url + "-other"),
            '"exp"': self.token(exp=None),
            "not yet valid": self.token(nbf=int(time.time()) + 300),
            "alg": jwt.encode(self.claims(), loaded(b"x" * 32), "HS256", {"kid": "rsa"}),
            "names no user": self.token(sub=None),
        }


def loaded(key):
    return jwt.Key.load(key, algorithm_of(key))


def algorithm_of(key):
    if isinstance(key, bytes):
        return "HS256"
    return "RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256"
