"""A page publishes and subscribes over each WebSocket."""

from tests.broker.protocols.mqtt.wire_client import Packets, parse_message, split_packets
from tests.broker.protocols.stomp.wire_client import frame

# Sends its first piece, and one more for each answer. Gives the agreed subprotocol and the answers, or null.
CONVERSE = """([url, protocol, pieces]) => new Promise((resolve) => {
  const socket = new WebSocket(url, protocol), answers = [];
  const send = (piece) => socket.send(typeof piece === "string" ? piece : new Uint8Array(piece));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send(pieces[0]);
  socket.onerror = () => resolve(null);
  socket.onmessage = ({ data }) => {
    answers.push(typeof data === "string" ? data : [...new Uint8Array(data)]);
    if (answers.length < pieces.length) send(pieces[answers.length]);
    else resolve([socket.protocol, answers]);
  };
})"""


def converse(browser, node, listener, protocol, pieces, page_host="127.0.0.1"):
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(f"http://{page_host}:{node.http.number}/ready")
        return page.evaluate(CONVERSE, [f"ws://{node.listeners[listener]}/ws", protocol, pieces])


def test_a_page_speaks_mqtt(browser, shared_cluster, vhost):
    make = Packets()
    packets = make.connect(user=f"{vhost}:guest"), make.subscribe({"page/+": 0}), make.publish("page/1", b"\xffhello")
    protocol, answers = converse(browser, shared_cluster[0], "mqtt-ws", "mqtt", list(map(list, packets)))
    [delivered] = split_packets(bytes(answers[-1]))
    assert (protocol, *parse_message(*delivered, 5)[:2]) == ("mqtt", "page/1", b"\xffhello")


def test_a_page_speaks_stomp(browser, shared_cluster, vhost):
    frames = [
        frame("CONNECT", accept_version="1.2", host=vhost, login="guest", passcode="guest"),
        frame("SUBSCRIBE", id=0, destination="/topic/page", receipt=0),
        frame("SEND", "żółw".encode(), destination="/topic/page"),
    ]
    protocol, answers = converse(browser, shared_cluster[0], "stomp-ws", "v12.stomp", list(map(bytes.decode, frames)))
    assert protocol == "v12.stomp" and answers[-1].startswith("MESSAGE\n") and answers[-1].endswith("\n\nżółw\0\n")


def test_a_page_from_another_host_is_refused(browser, shared_cluster):
    assert converse(browser, shared_cluster[0], "stomp-ws", "v12.stomp", ["\n"], page_host="localhost") is None
    assert "--websocket-origins does not list it" in shared_cluster[0].log
