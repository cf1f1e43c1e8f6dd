set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
system="You are a polite support agent. It is $(date -u +%Y-%m-%dT%H:%M:%SZ)."
messages='{"role": "system", "content": "'$system'"},
  {"role": "user", "content": "Where are orders 1042 and 1043?"}'

ask() {
  curl -sS --fail --retry 2 -o "$work/answer" https://api.openai.com/v1/chat/completions \
    -H "Authorization: Bearer $OPENAI_API_KEY" -H 'Content-Type: application/json' \
    -d '{"model": "gpt-4o-mini", "messages": ['"$messages"'],
      "tools": [{"type": "function", "function": {"name": "order_status"}}]}'
}

ask
for order in $(grep -o 'order_id[^0-9]*[0-9]*' "$work/answer" | tr -dc '0-9\n'); do
  curl -sS --fail -o "$work/order-$order" https://shop.example/orders/status \
    -H "Idempotency-Key: $(cat /proc/sys/kernel/random/uuid)" \
    -H 'Content-Type: application/json' -d '{"order_id": "'"$order"'"}' &
done
wait
for result in "$work"/order-*; do
  messages=$messages', {"role": "user", "content": "'$(cut -d '"' -f 4 "$result")'"}'
done
ask
printf '%s\n' "$(sed 's/.*"content": "\([^"]*\)".*/\1/' "$work/answer")"
