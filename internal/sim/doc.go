// Package sim runs a whole cluster from one seed, in one thread. It is for tests only.
//
// The members are the real core, state and disk. Only the network, the clocks and the disks are simulated, and process
// drives the core as package member does. A run has three parts: clients work while faults
// strike; the faults end and the cluster must serve again; the whole history is checked.
//
// Two judges look on. The ledger follows the committed log through package model, and holds each member, reply and
// watch against that as it happens. Porcupine then looks for an order of the calls that respects their times.
//
// Every choice comes from world.rng, and nothing may depend on the order of a map. Raft draws its election timeouts
// from crypto/rand, so the caller of Run seeds that too.
package sim
