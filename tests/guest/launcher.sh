#!/bin/sh
# usage: launch IMAGE NAME PORT [MOD...]
# Starts a server as the Spark launchers do. With WORKER set, that container is a second rank.
# With LOG set, each server writes to that file, and its container is removed when it ends.
set -eu
image=$1 head=$2 port=$3
shift 3

for name in $head ${WORKER:-}; do
    docker run -d --rm ${LOG:+--init} --network host --name "$name" "$image" sleep infinity
    for mod in "$@"; do
        inside=/tmp/$(basename "$mod")
        docker cp "$mod/." "$name:$inside"
        docker exec "$name" bash -c "cd $inside && chmod +x run.sh && ./run.sh" ||
            { echo "Error: a mod failed in $name" && exit 1; }
    done
done

serve() {
    line="python3 -u -m vllm serve $2 >>${LOG:-/proc/1/fd/1} 2>&1"
    docker exec -d "$1" bash -c "$line${LOG:+; sleep 10; kill 1}"
}
[ -z "${WORKER:-}" ] || serve "$WORKER" --headless
serve "$head" "--port $port"
