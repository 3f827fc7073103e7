// Reads a JSON list of request bodies on stdin, and fails unless each is what OpenTelemetry's own
// definitions allow. It prints how many spans they hold.
const assert = require("node:assert");
const fs = require("node:fs");
const conventions = require("@opentelemetry/semantic-conventions/incubating");
const { proto } = require("@opentelemetry/otlp-transformer/build/src/generated/root").opentelemetry;

const Request = proto.collector.trace.v1.ExportTraceServiceRequest;
const ID_DIGITS = { traceId: 32, spanId: 16, parentSpanId: 16 };
const STANDARD_KEYS = new Set(
  Object.keys(conventions)
    .filter((name) => name.startsWith("ATTR_"))
    .map((name) => conventions[name]),
);

// OTLP writes ids in hex, where protobuf's JSON has base64.
function toProtobufJson(name, value) {
  if (name === "key") {
    assert(value.startsWith("moonq.") || STANDARD_KEYS.has(value), `unknown attribute ${value}`);
  }
  if (!(name in ID_DIGITS)) return value;
  assert.match(value, new RegExp(`^[0-9a-f]{${ID_DIGITS[name]}}$`));
  return Buffer.from(value, "hex").toString("base64");
}

let spans = 0;
for (const body of JSON.parse(fs.readFileSync(0, "utf8"))) {
  const sent = JSON.parse(body, toProtobufJson);
  const decoded = Request.decode(Request.encode(Request.fromObject(sent)).finish());
  assert.strictEqual(Request.verify(decoded), null);
  // A field that the schema lacks, or one of the wrong type, would not come back as it went in.
  assert.deepStrictEqual(Request.toObject(decoded, { longs: String, bytes: String }), sent);
  spans += decoded.resourceSpans[0].scopeSpans[0].spans.length;
}
console.log(spans);
