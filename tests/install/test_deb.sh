#!/usr/bin/env bash
# test_deb.sh BUILD: the Debian package asks for the right libraries, and works once unpacked.
# shellcheck source=tests/install/installed.sh
source "$(dirname "$0")/installed.sh"
requires dpkg-shlibdeps

(umask 077 && expect 0 generated cpack --config "$build/CPackConfig.cmake" -B made)
deb=made/lockstep_${RELEASE}_$(dpkg --print-architecture).deb
needs=$(dpkg-deb --field "$deb" Depends | sed 's/ ([^)]*)//g; s/t64//g')
expect 0 '' test "$needs" = 'libc6, libjansson4, libopenblas0-pthread, libssl3'
expect 0 '' test -z "$(dpkg-deb --field "$deb" Recommends)"

expect 0 '' dpkg-deb --raw-extract "$deb" unpacked
expect 0 ldconfig cat unpacked/DEBIAN/triggers
expect 0 "liblockstep ${RELEASE%%.*} lockstep (>= $RELEASE)" cat unpacked/DEBIAN/shlibs
expect 1 '' grep -vE '^(drwxr-xr-x|-rwxr-xr-x|-rw-r--r--|lrwxrwxrwx) root/root .* \./usr/' \
    <(dpkg-deb --contents "$deb")

prefix=$(pwd -P)/unpacked/usr
for binary in "$prefix/bin/lockstep" "$prefix/$LIBDIR/liblockstep.so.$RELEASE"; do
    expect 0 'no symbols' env LC_ALL=C nm "$binary"
    expect 1 '' grep_source_paths "$binary"
done
check_program "$prefix"
check_modules "$prefix"

export PKG_CONFIG_LIBDIR=$prefix/$LIBDIR/pkgconfig
expect 0 "$RELEASE" pkg-config --modversion lockstep
read -ra flags <<<"$(pkg-config --cflags --libs lockstep)"
expect 0 '' cc "$(pkg-config --variable=pkgdatadir lockstep)/docs/example/own_model.c" "${flags[@]}"
expect 0 'ranks 6' env LD_LIBRARY_PATH="$prefix/$LIBDIR" ./a.out
