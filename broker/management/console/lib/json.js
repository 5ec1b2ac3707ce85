// JSON that keeps every digit of AMQP's 64-bit integers, which a JavaScript number would round.

export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
      ? BigInt(context.source)
      : value,
  );
}

export function writeJson(document, indent) {
  return JSON.stringify(document, (_, value) => (typeof value === "bigint" ? JSON.rawJSON(value) : value), indent);
}
