// Package core is the whole of a member except for goroutines, the clock and the network. Core routes each input to the
// part that owns the matter, and returns the messages to send and the disk work to do. So the server and the simulator
// run the same decisions. A driver must:
//
//  1. use it from one goroutine at a time;
//  2. call Advance before each input, and again at the time that NextWake names;
//  3. call Drain after each input, unless Gathered lets it off, and do all that the Output says;
//  4. run each task as package task says, and give it to Finish.
//
// The inputs are in three files, by where they come from: requests.go, peers.go and disk.go.
package core
