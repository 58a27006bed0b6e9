// Package bench measures Quoin and etcd side by side, and prints the tables of docs/performance.md.
//
//	make bench BENCH='-run SideBySide -rounds 3 [-only REGEXP] [-variant tls] [-shrink 4] [-profile FILE]'
//	make bench BENCH='-run SideBySide -rounds 3 -only quiet-1'
//	make bench BENCH='-run Scale -keys 10000000 -budget 4GiB [-list-keys 1000000]'
//	make bench BENCH='-run Scale -keys 50000000 -value-bytes 64 -budget 8GiB [-add-member=false]'
//	make bench BENCH='-run LargeStore -store-gb 20 -budget 4GiB'
//	make bench BENCH='-run LargeDelete -delete-keys 1000000 -budget 4GiB'
//	make bench BENCH='-run RollingMove -rounds 5 -keys 100000'
//	make bench BENCH='-run Idle -idle 100000'
//
// Without those flags it runs one tiny round, to show that it still works. It asserts no speed. It needs Linux's /proc.
package bench
