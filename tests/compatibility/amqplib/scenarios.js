// node scenarios.js SCENARIO NAME URL OTHER_URL: fails with a non-zero status. The URLs are of two nodes.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import amqp from "amqplib";

const QUORUM = { "x-queue-type": "quorum" };

async function receive(channel, queue, count, options = {}) {
  const messages = [];
  await new Promise((resolve, reject) => {
    const take = (message) => {
      if (!options.noAck) channel.ack(message);
      if (messages.push(message) === count) resolve();
    };
    channel.consume(queue, take, options).catch(reject);
  });
  return messages;
}

function confirmed(channel, queue, body, options = {}) {
  return new Promise((resolve) => channel.sendToQueue(queue, Buffer.from(body), options, (error) => resolve(!error)));
}

async function roundTrips(client, server, name, replyQueue) {
  await server.assertQueue(name);
  await server.consume(name, (request) => {
    const { replyTo, correlationId } = request.properties;
    server.sendToQueue(replyTo, Buffer.from(request.content.toString().toUpperCase()), { correlationId });
    server.ack(request);
  });
  const words = ["one", "two", "three"];
  const replies = receive(client, replyQueue, words.length, { noAck: true });
  await client.checkQueue(name); // Answered after the consumer has started.
  for (const word of words) client.sendToQueue(name, Buffer.from(word), { replyTo: replyQueue, correlationId: word });
  assert.deepEqual(
    (await replies).map((reply) => [reply.properties.correlationId, reply.content.toString()]),
    words.map((word) => [word, word.toUpperCase()]),
  );
}

const scenarios = {
  async confirms(near, far, name) {
    await near.assertQueue(name, { arguments: { ...QUORUM, "x-overflow": "reject-publish" }, maxLength: 3 });
    const outcomes = await Promise.all([..."abcde"].map((body) => confirmed(far, name, body)));
    assert.deepEqual(outcomes, [true, true, true, false, false]);

    const returned = once(far, "return");
    assert.ok(await confirmed(far, `${name}-missing`, "lost", { mandatory: true }));
    const [{ fields, content }] = await returned;
    assert.deepEqual([fields.replyCode, content.toString()], [312, "lost"]);
  },

  async consume(near, far, name) {
    await near.assertQueue(name, { arguments: QUORUM });
    const bodies = [Buffer.alloc(0), randomBytes(1 << 20), ...Array.from({ length: 2000 }, (_, n) => Buffer.from(`${n}`))];
    await far.prefetch(10);
    const received = receive(far, name, bodies.length);
    for (const body of bodies) near.sendToQueue(name, body, { persistent: true });
    await near.waitForConfirms();
    assert.deepEqual((await received).map((message) => message.content), bodies);
    await far.close();
    assert.deepEqual(await near.checkQueue(name), { queue: name, messageCount: 0, consumerCount: 0 });
  },

  async headers(near, far, name) {
    await near.assertExchange(name, "headers");
    await near.assertQueue(name);
    await near.bindQueue(name, name, "", { "x-match": "all", kind: "report", year: 2024 });
    const headers = {
      kind: "report",
      year: 2024,
      large: 2 ** 40,
      negative: -1,
      ratio: 0.25,
      yes: true,
      nothing: null,
      bytes: Buffer.from([0, 255]),
      nested: { list: [1, "två", { deep: false }] },
      at: { "!": "timestamp", value: 1700000000 },
      price: { "!": "decimal", value: { places: 2, digits: 1999 } },
    };
    far.publish(name, "", Buffer.from("other"), { headers: { ...headers, year: 2023 } });
    far.publish(name, "", Buffer.from("wanted"), { headers, contentType: "text/plain", timestamp: 7 });
    await far.waitForConfirms();
    const { content, fields, properties } = await near.get(name, { noAck: true });
    assert.deepEqual([content.toString(), fields.messageCount], ["wanted", 0]);
    assert.deepEqual([properties.headers, properties.contentType, properties.timestamp], [headers, "text/plain", 7]);
  },

  async rpc(near, far, name) {
    await roundTrips(near, far, name, (await near.assertQueue("", { exclusive: true })).queue);
  },

  async directReplyTo(near, far, name) {
    await roundTrips(near, far, name, "amq.rabbitmq.reply-to");
  },

  async errors(near, far, name) {
    await near.assertQueue(name);
    const cancelled = new Promise((resolve) => near.consume(name, resolve));
    await near.checkQueue(name);
    await far.deleteQueue(name);
    assert.equal(await cancelled, null);

    far.on("error", () => {}); // Without a listener, Node would end the process.
    await assert.rejects(far.checkQueue(name), { code: 404 });
  },
};

const [scenario, name, ...urls] = process.argv.slice(2);
const connections = await Promise.all(urls.map((url) => amqp.connect(url)));
const channels = await Promise.all(connections.map((connection) => connection.createConfirmChannel()));
await scenarios[scenario](...channels, name);
await Promise.all(connections.map((connection) => connection.close()));
