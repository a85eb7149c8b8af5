// Package network is the data path of the pod network: the daemon on each member, and the hub.
// Both follow the member list, and decide nothing about who is a member. See docs/pod-network.md.
package network
