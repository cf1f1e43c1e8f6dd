// Reads JSON without rounding a recorded 64-bit id, in browsers that can keep a number's text.

const LONG_INTEGER = /[:,[]-?\d{16,}[,\]}]/;

function keepDigits(key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && !key.endsWith("tokens") ? JSON.rawJSON(context.source) : value;
}

export function parseJson(text) {
  return JSON.parse(text, JSON.rawJSON && LONG_INTEGER.test(text) ? keepDigits : undefined);
}
