#!/bin/sh
# Makes ca.crt, tls.crt and tls.key in a new folder. Every member of one cluster gets these three.
# The authority's key is thrown away, so no other certificate can ever join.
set -eu
folder=${1:?usage: make-certificates.sh FOLDER}
umask 077
mkdir "$folder"
cd "$folder"
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
openssl req -x509 $key -days 825 -subj /CN=distlda-authority -keyout ca.key -out ca.crt \
    -addext keyUsage=critical,keyCertSign
openssl req -x509 $key -days 825 -subj /CN=distlda -keyout tls.key -out tls.crt \
    -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
    -addext extendedKeyUsage=serverAuth,clientAuth
rm ca.key
