# Runs the test's scripts, one at a time, and looks for the next every $1 microseconds.
while true; do
    until [ -e /node/script ]; do usleep "$1"; done
    mv /node/script /node/running
    code=0
    sh -eu /node/running </dev/null >/node/stdout 2>/node/stderr || code=$?
    echo "$code" >/node/code
done
