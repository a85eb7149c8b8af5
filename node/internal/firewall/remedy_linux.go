package firewall

import (
	"fmt"
	"strings"

	"github.com/mooring-dev/mooring/internal/netfilter"
)

// program is one that keeps firewall rules.
type program string

const (
	ufw       program = "ufw"
	firewalld program = "firewalld"
	docker    program = "Docker"
	iptables  program = "iptables"
	nftables  program = "nftables"
)

// These chains show that a program has written its rules. firewalld has the second only in its iptables back end.
const (
	ufwChain, ufw6Chain                    = "ufw-before-input", "ufw6-before-input"
	firewalldChain, firewalldIPTablesChain = "filter_INPUT", "INPUT_direct"
	dockerChain                            = "DOCKER-USER"
)

// owner is the program in which a rule has to be changed.
type owner struct {
	name program
	// command is the iptables that lists the rule, if any does.
	command string
}

func ownerOf(r netfilter.Rule, k kind, chains map[string]bool) owner {
	o := owner{iptables, r.Program()}
	switch {
	case r.Table() == "firewalld":
		o.name = firewalld
	case o.command == "":
		o.name = nftables
	case r.Table() != "filter":
	case chains[ufwChain] || chains[ufw6Chain]:
		o.name = ufw
	case chains[firewalldIPTablesChain]:
		o.name = firewalld
	case k == forwarded && r.IsPolicy() && chains[dockerChain]:
		o.name = docker
	}
	return o
}

func (o owner) blocks() string {
	if o.name == iptables || o.name == nftables {
		return "The firewall blocks this node"
	}
	return fmt.Sprintf("The rules of %s block this node", o.name)
}

// nodePorts lists what a node has to accept from other machines.
const nodePorts = "10250/tcp for the kubelet, 30000-32767 for NodePorts if you use them, and your CNI's tunnel (VXLAN is 8472/udp, or 4789/udp for Calico)"

func (f finding) remedy(t Traffic) string {
	if f.kind == toKubelet {
		switch f.owner.name {
		case ufw:
			return "Open " + nodePorts + ": ufw allow 10250/tcp && ufw allow 30000:32767/tcp && ufw allow 30000:32767/udp && ufw allow 8472/udp"
		case firewalld:
			return "Open " + nodePorts + ": firewall-cmd --permanent --add-port=10250/tcp --add-port=30000-32767/tcp --add-port=30000-32767/udp --add-port=8472/udp && firewall-cmd --reload"
		default:
			return "Accept " + nodePorts + ", now and in the rules that are loaded at boot."
		}
	}
	ranges, hint := []string{"POD_RANGE"}, ", with your pods' range for POD_RANGE"
	if len(t.PodRanges) > 0 {
		ranges, hint = nil, ""
		for _, pods := range t.PodRanges {
			ranges = append(ranges, pods.Masked().String())
		}
	}
	forEach := func(command string) string {
		var commands []string
		for _, pods := range ranges {
			commands = append(commands, strings.ReplaceAll(command, "RANGE", pods))
		}
		return strings.Join(commands, " && ")
	}
	switch {
	case f.owner.name == ufw && f.kind == forwarded:
		return "Let pods' traffic through" + hint + ": " + forEach("ufw route allow from RANGE && ufw route allow to RANGE")
	case f.owner.name == ufw:
		return "Let pods and this machine reach each other" + hint + ": " + forEach("ufw allow from RANGE && ufw allow out to RANGE")
	case f.owner.name == firewalld:
		return "Trust the pods" + hint + ": " + forEach("firewall-cmd --permanent --zone=trusted --add-source=RANGE") + " && firewall-cmd --reload"
	case f.owner.name == docker:
		return "Docker sets that policy when it finds forwarding off, and a joined machine switches forwarding on before Docker starts. So undo it once: " + f.command + " -P FORWARD ACCEPT"
	}
	pods, traffic := "the pods' range", "this machine's traffic"
	if len(t.PodRanges) > 0 {
		pods = strings.Join(ranges, " and ")
	}
	if f.kind == forwarded {
		traffic = "forwarded traffic"
	}
	return fmt.Sprintf("Accept %s from and to %s, now and in the rules that are loaded at boot.", traffic, pods)
}
