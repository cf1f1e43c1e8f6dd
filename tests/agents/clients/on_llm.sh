exec llm --model gpt-4o-mini --functions shop.py \
  --system "You are a polite support agent. It is $(date)." \
  'Where are orders 1042 and 1043?'
