// Package bench measures Quoin and etcd side by side, and prints the tables of docs/performance.md.
//
//	go test ./bench -v -timeout 0 -run SideBySide -rounds 3 [-only REGEXP] [-variant tls] [-shrink 4] [-profile FILE]
//	go test ./bench -v -timeout 0 -run Scale -keys 10000000 -budget 4GiB
//	go test ./bench -v -timeout 0 -run Idle -idle 100000
//
// Without those flags it runs one tiny round, to show that it still works. It asserts no speed. It needs Linux's /proc.
package bench
