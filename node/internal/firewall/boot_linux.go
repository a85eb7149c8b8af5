package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// savedRules is a file of rules that a unit loads at boot.
type savedRules struct {
	unit, file string
	// command reads the rules from its input.
	command []string
}

var (
	loadNFTables = []string{"nft", "-f", "-"}
	loadIPv4     = []string{"iptables-restore", "--wait", "5"}
	loadIPv6     = []string{"ip6tables-restore", "--wait", "5"}

	// These are the places of Debian, of Red Hat and of Arch.
	knownRules = []savedRules{
		{"nftables", "/etc/nftables.conf", loadNFTables}, {"nftables", "/etc/sysconfig/nftables.conf", loadNFTables},
		{"netfilter-persistent", "/etc/iptables/rules.v4", loadIPv4}, {"netfilter-persistent", "/etc/iptables/rules.v6", loadIPv6},
		{"iptables", "/etc/sysconfig/iptables", loadIPv4}, {"ip6tables", "/etc/sysconfig/ip6tables", loadIPv6},
		{"iptables", "/etc/iptables/iptables.rules", loadIPv4}, {"ip6tables", "/etc/iptables/ip6tables.rules", loadIPv6},
	}
)

// nextBoot returns what the enabled firewalls will stop, apart from what has been found already.
func (m machine) nextBoot(ctx context.Context, root string, t Traffic, now evaluation) (blocks []Block, err error) {
	known := slices.Clone(now.findings)
	try := func(saved savedRules, rules string) {
		if rules == "" {
			return
		}
		later, failure := m.rehearse(ctx, saved.command, rules, m.flows(t))
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot try out %s: %w", saved.file, failure))
		}
		for _, f := range later.findings {
			if !slices.ContainsFunc(known, f.repeats) {
				known = append(known, f)
				blocks = append(blocks, Block{Problem: fmt.Sprintf("At the next boot %s.service loads %s, and then %s.", saved.unit, saved.file, f.evidence), Remedy: f.remedy(t)})
			}
		}
	}
	for _, saved := range knownRules {
		if enabled(root, saved.unit) {
			try(saved, read(root, saved.file))
		}
	}
	// Every command of ufw changes its files too, so rules that are loaded speak for the next boot.
	if enabled(root, "ufw") && strings.EqualFold(setting(read(root, "/etc/ufw/ufw.conf"), "ENABLED"), "yes") && !now.chains[ufwChain] && !now.chains[ufw6Chain] {
		try(savedRules{"ufw", "/etc/ufw", loadIPv4}, ufwRules(root, ""))
		if strings.EqualFold(setting(read(root, "/etc/default/ufw"), "IPV6"), "yes") {
			try(savedRules{"ufw", "/etc/ufw", loadIPv6}, ufwRules(root, "6"))
		}
	}
	// Only firewalld itself can turn its zones into rules.
	if enabled(root, "firewalld") && !now.chains[firewalldChain] && !now.chains[firewalldIPTablesChain] {
		zone := cmp.Or(setting(read(root, "/etc/firewalld/firewalld.conf"), "DefaultZone"), "public")
		if definition := cmp.Or(read(root, "/etc/firewalld/zones/"+zone+".xml"), read(root, "/usr/lib/firewalld/zones/"+zone+".xml")); definition != "" && !acceptsAll.MatchString(definition) {
			blocks = append(blocks, Block{
				Problem: fmt.Sprintf("firewalld is not running, but starts at the next boot, and its default zone, %q, rejects what it does not list.", zone),
				Remedy:  "Start it, so that its rules can be checked (systemctl start firewalld), or disable it (systemctl disable firewalld).",
			})
		}
	}
	return blocks, err
}

var acceptsAll = regexp.MustCompile(`<zone\s[^>]*target=["']ACCEPT["']`)

// read returns "" for a file that cannot be read, which is no evidence of anything.
func read(root, file string) string {
	content, _ := os.ReadFile(filepath.Join(root, file))
	return string(content)
}

// setting returns the last value of a variable in a file of NAME=VALUE lines.
func setting(content, name string) (value string) {
	for line := range strings.Lines(content) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), name+"="); ok {
			value = strings.Trim(rest, `"'`)
		}
	}
	return value
}

// enabled reports whether a target wants the service, and it is neither masked nor left over from a removed package.
func enabled(root, service string) bool {
	const units = "/etc/systemd/system/"
	if target, _ := os.Readlink(filepath.Join(root, units, service+".service")); target == os.DevNull {
		return false
	}
	wants, _ := filepath.Glob(filepath.Join(root, units, "*.wants", service+".service")) // the pattern is valid
	return slices.ContainsFunc(wants, func(link string) bool {
		_, err := os.Stat(link)
		return err == nil
	})
}

// rehearse loads rules into a network namespace of their own, and evaluates them there.
func (m machine) rehearse(ctx context.Context, command []string, rules string, flows []flow) (e evaluation, err error) {
	var path string
	for _, folder := range []string{"", "/usr/sbin/", "/sbin/"} {
		if found, err := exec.LookPath(folder + command[0]); err == nil && path == "" {
			path = found
		}
	}
	load := func() error {
		cmd := exec.CommandContext(ctx, path, command[1:]...)
		cmd.Stdin = strings.NewReader(rules)
		return cmd.Run()
	}
	err = inNewNamespace(func() (err error) {
		if load() != nil {
			// The rules may name a link by its index, which takes a link of that name.
			for _, link := range m.links {
				_ = netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: link.Name, Index: link.Index}}) // loopback is there already
			}
			if load() != nil {
				return nil // rules that do not load stop nothing
			}
		}
		e, err = m.evaluate(ctx, flows)
		return err
	})
	return e, err
}

// inNewNamespace calls f on a thread in a new network namespace, which the programs that f starts inherit.
func inNewNamespace(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // a thread that cannot go back stays locked, and so ends with the goroutine
		result <- func() error {
			own, err := netns.Get()
			if err != nil {
				return err
			}
			defer own.Close()
			scratch, err := netns.New()
			if err != nil {
				return fmt.Errorf("cannot make a network namespace: %w", err)
			}
			defer scratch.Close()
			failure := f()
			if err := netns.Set(own); err != nil {
				return err
			}
			runtime.UnlockOSThread()
			return failure
		}()
	}()
	return <-result
}
