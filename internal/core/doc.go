// Package core is what a member decides by itself: when a lease ends, when to campaign or hand over, whether it
// agrees with its peers, and when to compact, promote or raise the level.
//
// Core joins these duties to a replica. It is the whole of a member except for goroutines, the clock, the network
// and the disk, so the server and the simulator run the same decisions. Its driver must:
//
//  1. use it from one goroutine at a time;
//  2. call Advance before each input, and again at the time that NextWake names;
//  3. call Drain after each input, and do all that the Output says;
//  4. report each finished Append, Apply and Scrub before it lets the next of that kind change the storage.
package core

//go:generate go run ../tools/protogen note.proto
