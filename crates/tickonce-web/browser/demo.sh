#!/bin/sh
# What the jobs of demo.toml run. Two of them go wrong once the file `broken` exists.

work() {
    steps=$(($1 + $$ % ($1 / 2 + 1)))
    for step in $(seq "$steps"); do
        printf '\033[32mok\033[0m batch %s of %s\n' "$step" "$steps"
        sleep 1
    done
}

case $1 in
export)
    work 8
    [ -e broken ] || exit 0
    echo "wrote 1,284 invoices to invoices.csv"
    echo "uploading to sftp://billing.example.org/inbox"
    printf '\033[1;31merror:\033[0m connect to billing.example.org port 22: connection refused\n'
    exit 1
    ;;
reindex)
    work 15
    [ -e broken ] || exit 0
    echo "indexed 412,000 of 530,118 products"
    echo "waiting for the lock on index products_v2"
    sleep 600
    ;;
work) work "$2" ;;
esac
