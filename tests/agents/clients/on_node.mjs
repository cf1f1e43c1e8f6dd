import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const system = `You are a polite support agent on ticket ${randomUUID()}. It is ${new Date().toISOString()}.`;
const parameters = { type: "object", properties: { order_id: { type: "string" } } };
const tools = [{ type: "function", function: { name: "order_status", parameters } }];

async function post(url, headers, document) {
  for (;;) {
    const response = await fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...headers },
      body: JSON.stringify(document),
      signal: AbortSignal.timeout(60_000),
    });
    const answer = await response.json();
    if (response.ok) return answer;
    if (response.status !== 429) throw new Error(`${url} answered ${response.status}`);
    await sleep(1000 * (Number(response.headers.get("Retry-After")) + Math.random()));
  }
}

async function runTool(call) {
  const { summary } = await post(
    "https://shop.example/orders/status",
    { "Idempotency-Key": randomUUID() },
    JSON.parse(call.function.arguments),
  );
  return { role: "tool", tool_call_id: call.id, content: summary };
}

const messages = [
  { role: "system", content: system },
  { role: "user", content: "Where are orders 1042 and 1043?" },
];
for (;;) {
  const { choices } = await post(
    "https://api.openai.com/v1/chat/completions",
    { Authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    { model: "gpt-4o-mini", messages, tools },
  );
  const { message } = choices[0];
  if (!message.tool_calls) {
    console.log(message.content);
    break;
  }
  messages.push(message, ...(await Promise.all(message.tool_calls.map(runTool))));
}
