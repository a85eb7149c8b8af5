// Package lab runs real Kubernetes on one machine, for Mooring's tests, demo and benchmarks.
//
// An [APIServer] is etcd and kube-apiserver on loopback, and needs no privileges. A [Lab] adds the controller
// manager, the scheduler and nodes that run pods, all in namespaces with no route out; it needs root on Linux.
//
// The package serves this repository alone, and its API may change in any release. See docs/lab.md.
package lab
