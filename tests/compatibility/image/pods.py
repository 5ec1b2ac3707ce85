"""Does with Docker what Kubernetes would do with deploy/kubernetes.yml, from which it takes every figure."""

import os
import re
import secrets
import shutil
import socket
import socketserver
import struct
import threading
import time
from itertools import count
from pathlib import Path

import requests
import yaml
from docker.types import IPAMConfig, IPAMPool

from tests.support import wait_until

MANIFEST = Path(__file__).parents[3] / "deploy" / "kubernetes.yml"
NAMESPACE = "shop"
SUBNET = "10.244.77"
GATEWAY = f"{SUBNET}.1"
SECRET = {"cluster-secret": secrets.token_hex(24), "password": secrets.token_hex(16)}


class ClusterDns(socketserver.UDPServer):
    """Knows the cluster's domain, and drops every other query, as behind a firewall."""

    def __init__(self):
        super().__init__((GATEWAY, 53), None)
        self.records = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client):
        query, labels, at = request[0], [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        if labels[-2:] != ["cluster", "local"]:
            return
        address, answer = self.records.get(".".join(labels)), b""
        if address and query[at + 1 : at + 3] == b"\0\1":  # An A record is wanted.
            answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 30, 4) + socket.inet_aton(address)
        header = struct.pack("!5H", 0x8580 if address else 0x8583, 1, bool(answer), 0, 0)
        self.socket.sendto(query[:2] + header + query[12 : at + 5] + answer, client)


class StatefulSet:
    def __init__(self, engine, image, root):
        objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(MANIFEST.read_text())}
        self.spec = objects["StatefulSet", "leveret"]["spec"]
        self.pod = self.spec["template"]["spec"]
        (self.container,) = self.pod["containers"]
        # Without these, no pod would have a name in DNS before it is ready, and only the first would start.
        assert objects["Service", self.spec["serviceName"]]["spec"]["publishNotReadyAddresses"]
        assert self.spec["podManagementPolicy"] == "Parallel"
        self.names = [f"leveret-{place}" for place in range(self.spec["replicas"])]
        self.engine, self.image, self.root = engine, image, root
        self.pods = {}
        self.logs = []
        self.killed_by_probes = []
        self._hosts = count(10)
        pool = IPAMConfig(pool_configs=[IPAMPool(subnet=f"{SUBNET}.0/24", gateway=GATEWAY)])
        self.network = engine.networks.create(f"pods-{secrets.token_hex(3)}", ipam=pool)
        self.dns = ClusterDns()

    def endpoints(self):
        """The addresses behind the clients' service."""
        return [pod.address for pod in list(self.pods.values()) if pod.is_ready]

    def environment(self, name):
        fields, variables = {"metadata.name": name, "metadata.namespace": NAMESPACE}, {}
        for each in self.container["env"]:
            match each:
                case {"valueFrom": {"fieldRef": {"fieldPath": field}}}:
                    variables[each["name"]] = fields[field]
                case {"valueFrom": {"secretKeyRef": {"key": key}}}:
                    variables[each["name"]] = SECRET[key]
                case {"value": value}:
                    variables[each["name"]] = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], value)
        return variables

    def create(self, name):
        volume, identity = self.root / name, self.pod["securityContext"]
        if not volume.exists():  # A new file system, after the kubelet has applied fsGroup.
            (volume / "lost+found").mkdir(parents=True)
            for folder in (volume, volume / "lost+found"):
                os.chown(folder, 0, identity["fsGroup"])
                folder.chmod(0o2775)
        limits, (mount,) = self.container["securityContext"], self.container["volumeMounts"]
        address, domain = f"{SUBNET}.{next(self._hosts)}", f"{NAMESPACE}.svc.cluster.local"
        endpoint = self.engine.api.create_endpoint_config(ipv4_address=address)
        container = self.engine.containers.run(
            self.image,
            detach=True,
            hostname=name,
            environment=self.environment(name),
            user=f"{identity['runAsUser']}:{identity['runAsGroup']}",
            group_add=[identity["fsGroup"]],
            read_only=limits["readOnlyRootFilesystem"],
            cap_drop=limits["capabilities"]["drop"],
            security_opt=[] if limits["allowPrivilegeEscalation"] else ["no-new-privileges"],
            mem_limit=self.container["resources"]["limits"]["memory"].removesuffix("i"),
            volumes=[f"{volume}:{mount['mountPath']}"],
            healthcheck={"test": ["NONE"]},
            network=self.network.name,
            networking_config={self.network.name: endpoint},
            dns=[GATEWAY],
            dns_search=[domain, "svc.cluster.local", "cluster.local"],
            dns_opt=["ndots:5"],
        )
        self.dns.records[f"{name}.{self.spec['serviceName']}.{domain}"] = address  # Until then, the old one.
        self.pods[name] = Pod(self, name, container, address)

    def delete(self, name, is_graceful=True):
        """Returns its exit code."""
        pod = self.pods.pop(name)
        pod.deleted.set()
        if is_graceful:
            pod.container.stop(timeout=self.pod["terminationGracePeriodSeconds"])
        elif pod.name not in self.killed_by_probes:
            pod.container.kill()
        code = pod.container.wait()["StatusCode"]
        self.logs.append(pod.container.logs().decode())
        pod.container.remove(v=True)
        return code

    def await_ready(self, name):
        wait_until(lambda: self.pods[name].is_ready, 120)

    def roll(self):
        for name in reversed(self.names):
            assert self.delete(name) == 0, "it did not stop by itself within the grace period"
            self.create(name)
            self.await_ready(name)
            time.sleep(self.spec["minReadySeconds"])

    def lose_volume(self, name):
        self.delete(name, is_graceful=False)
        shutil.rmtree(self.root / name)
        self.create(name)

    def close(self):
        for pod in self.pods.values():
            pod.deleted.set()
            self.logs.append(pod.container.logs().decode())
            pod.container.remove(force=True, v=True)
        self.dns.shutdown()
        self.dns.server_close()
        self.network.remove()
        (self.root / "pods.log").write_text("\n".join(self.logs))


class Pod:
    """Threads probe it as the kubelet does."""

    def __init__(self, owner, name, container, address):
        self.owner, self.name, self.container, self.address = owner, name, container, address
        self.is_ready = False
        self.deleted = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _results(self, kind):
        """Yields True for a success, and False for enough failures in a row."""
        probe, failures = self.owner.container[kind], 0
        (port,) = (each for each in self.owner.container["ports"] if each["name"] == probe["httpGet"]["port"])
        url = f"http://{self.address}:{port['containerPort']}{probe['httpGet']['path']}"
        while not self.deleted.is_set():
            began = time.monotonic()
            try:
                requests.get(url, timeout=probe.get("timeoutSeconds", 1)).raise_for_status()
                failures = 0
                yield True
            except requests.RequestException:
                failures += 1
                if failures >= probe.get("failureThreshold", 3) and not self.deleted.is_set():
                    yield False
            self.deleted.wait(began + probe["periodSeconds"] - time.monotonic())

    def _watch(self):
        if next(self._results("startupProbe"), True):
            threading.Thread(target=self._watch_readiness, daemon=True).start()
            if all(self._results("livenessProbe")):
                return
        self.container.kill()
        self.owner.killed_by_probes.append(self.name)

    def _watch_readiness(self):
        for result in self._results("readinessProbe"):
            self.is_ready = result
