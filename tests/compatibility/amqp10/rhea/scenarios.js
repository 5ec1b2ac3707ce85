// node scenarios.js SCENARIO ADDRESS PORT PORT: publishes through one node, and consumes through the other.
import assert from 'node:assert/strict';
import { on, once } from 'node:events';
import rhea from 'rhea';

const [scenario, address, ...ports] = process.argv.slice(2);
const [here, there] = ports.map((port) =>
  rhea.create_container().connect({ host: '127.0.0.1', port, username: 'guest', password: 'guest', reconnect: false }),
);

async function send(messages) {
  const sender = here.open_sender(address);
  const accepted = on(sender, 'accepted');
  for (const message of messages) {
    if (!sender.sendable()) await once(sender, 'sendable');
    sender.send(message);
  }
  for (const _ of messages) await accepted.next();
}

function receive(options) {
  const receiver = there.open_receiver({ source: address, ...options });
  const events = on(receiver, 'message');
  return [receiver, async () => (await events.next()).value[0]];
}

const scenarios = {
  async many() {
    const numbers = [...Array(10000).keys()];
    const [, next] = receive();
    const sending = send(numbers.map((body) => ({ body, durable: true })));
    for (const number of numbers) assert.equal((await next()).message.body, number);
    await sending;
  },

  async types() {
    const sent = {
      message_id: 'order-1',
      subject: 'paid',
      creation_time: new Date(1700000000123),
      application_properties: { total: 12.5, rush: true },
      body: { lines: [1, 'two', null], scan: Buffer.alloc(300000, 7) },
    };
    await send([sent]);
    const { message } = await receive()[1]();
    for (const [name, value] of Object.entries(sent)) assert.deepEqual(message[name], value);
  },

  async outcomes() {
    await send([{ body: 'order' }]);
    const [receiver, next] = receive({ autoaccept: false, credit_window: 0 });
    receiver.add_credit(2);
    (await next()).delivery.modified({ delivery_failed: true, message_annotations: { 'x-opt-problem': 'busy' } });
    const { message, delivery } = await next();
    assert.deepEqual([message.delivery_count, message.message_annotations['x-opt-problem']], [1, 'busy']);
    delivery.reject();
    receiver.add_credit(5);
    receiver.drain_credit();
    await once(receiver, 'receiver_drained');
    assert.equal(receiver.credit, 0);
  },
};

await scenarios[scenario]();
for (const connection of [here, there]) {
  connection.close();
  await once(connection, 'connection_close');
}
