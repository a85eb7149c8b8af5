// Package lab runs a real Kubernetes cluster on one machine, for Mooring's tests, demo and benchmarks.
//
// A [Lab] is an API server, the controller manager, the scheduler and nodes that run pods, all in namespaces with no
// route out. It needs root on Linux. A test that needs only an API server uses the package apiserver.
//
// The package serves this repository alone, and its API may change in any release. See docs/lab.md.
package lab
