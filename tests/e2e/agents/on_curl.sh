# A model call, plain and streamed, and a tool call, from a program that is not Python.
set -eu

for stream in false true; do
    curl --silent --show-error --fail --no-buffer "$OPENAI_BASE_URL/chat/completions" \
        --header "Authorization: Bearer $OPENAI_API_KEY" \
        --header "Content-Type: application/json" \
        --data '{"model": "scripted-model", "stream": '$stream',
                 "messages": [{"role": "user", "content": "Is it warm in Lima?"}]}'
    echo
done
curl --silent --show-error --fail "$WEATHER_URL?city=Lima"
