#!/bin/sh
# A job of two servers and two trainers with no Python in it. It saves the model in FOLDER/model.
#
#     python prepare.py FOLDER && ./run.sh FOLDER [PORT PORT]
set -eu
cd "${1:?usage: run.sh FOLDER [PORT PORT]}"
first=127.0.0.1:${2:-6174}
second=127.0.0.1:${3:-6175}

pids=
trap 'kill $pids 2>/dev/null || true' EXIT
for endpoint in "$first" "$second"; do
  trainer --role=pserver --endpoint="$endpoint" --servers="$first,$second" --trainers=2 &
  pids="$pids $!"
done
for id in 0 1; do
  trainer --role=trainer --trainer-id=$id --servers="$first,$second" --trainers=2 \
    --main-program=main.pb --startup-program=startup.pb --slots=ids,label \
    --batch-size=100 --passes=3 --fetch=mean_0.tmp_0 --print-period=50 --save=model part-* &
  pids="$! $pids"  # Trainers first: servers wait long for one that could not start.
done
for pid in $pids; do
  wait "$pid"
done
pids=
