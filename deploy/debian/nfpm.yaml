# Read by `make deb`, from the repository root.
name: quoin
version: ${VERSION}
arch: ${ARCH}
section: database
priority: optional
maintainer: The Quoin project
homepage: https://github.com/quoinkv/quoin
license: Apache-2.0
description: |
  replicated key-value store that speaks etcd's API
  Quoin takes etcd's flags and serves etcd's clients. One binary is both the
  server and its command line.
depends:
  - passwd
contents:
  - src: ${BINARY}
    dst: /usr/bin/quoin
    expand: true
    file_info: {mode: 0755}
  - src: deploy/debian/quoin.service
    dst: /usr/lib/systemd/system/quoin.service
    file_info: {mode: 0644}
  - src: deploy/debian/quoin.default
    dst: /etc/default/quoin
    type: config|noreplace
    file_info: {mode: 0644}
  - src: deploy/debian/quoin.bash
    dst: /usr/share/bash-completion/completions/quoin
    file_info: {mode: 0644}
  - src: LICENSE
    dst: /usr/share/doc/quoin/copyright
    file_info: {mode: 0644}
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
