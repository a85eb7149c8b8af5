package install_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
)

const (
	userData = "token-in-user-data"
	// enterAgent starts a script in the /proc folder of the node's agent, where root is its container's file system.
	enterAgent = `for p in /proc/[0-9]*; do [ "$(cat $p/comm)" = agent ] && cd $p; done 2>/dev/null
`
)

// cloudInitFiles have user data even in the world-readable file, as some data sources leave it.
var cloudInitFiles = map[string]string{
	"/run/cloud-init/instance-data.json":           `{"v1": {"cloud_name": "vultr", "region": "ams"}, "ds": {"meta_data": {"user-data": "` + userData + `"}}}`,
	"/run/cloud-init/instance-data-sensitive.json": userData,
}

func (c cluster) checkUserDataIsHidden(node *lab.Node) {
	c.t.Helper()
	object, err := node.Object(c.t.Context())
	expect.Must(c.t, err)
	found, err := facts.Parse(object.Annotations[api.AnnotationFacts])
	expect.Must(c.t, err)
	if found.Cloud == nil || found.Cloud.Provider != facts.Vultr || found.Cloud.Region != "ams" {
		c.t.Errorf("the cloud is %+v, with the warnings %v", found.Cloud, found.Warnings)
	}
	// The first line shows that the search can find a file there.
	seen, err := node.Run(c.t.Context(), "bash", "-c", enterAgent+`grep -rl vultr root/host/run
grep -rlD skip --exclude-dir={proc,sys,dev,usr} `+userData+` root/; find root/host/sys/firmware root/sys/firmware -mindepth 1; true`)
	expect.Must(c.t, err)
	if strings.TrimSpace(seen) != "root/host/run/cloud-init/instance-data.json" {
		c.t.Errorf("the agent's container has user data or the firmware's tables, or lacks the copy:\n%s", seen)
	}
}

// checkPublicAddresses gives a node of the Site factory a public address in each family, and connects from another
// host. The addresses are those for documentation, and only the lab's router knows the way to them.
func (c cluster) checkPublicAddresses(node *lab.Node) {
	c.t.Helper()
	ctx := c.t.Context()
	public4, public6 := netip.MustParseAddr("203.0.113.7"), netip.MustParseAddr("2001:db8::7")
	for public, private := range map[netip.Addr]netip.Addr{public4: node.IP, public6: node.IPv6} {
		_, added := node.Run(ctx, "ip", "address", "add", public.String(), "dev", "eth0")
		_, routed := c.Run(ctx, "ip", "route", "add", public.String(), "via", private.String())
		expect.Must(c.t, errors.Join(added, routed))
	}
	visitor := c.NewHost(c.t, lab.HostOptions{Name: c.name("visitor"), IPv6: true})
	const nodePort, healthCheckNodePort, healthPort = 30080, 30081, 10256
	c.kubectl("patch", "service/"+c.NewEchoService(c.t, c.name("exposed")).Name, "--type=json",
		fmt.Sprintf(`--patch=[{"op": "add", "path": "/spec/type", "value": "NodePort"}, {"op": "add", "path": "/spec/ports/0/nodePort", "value": %d}]`, nodePort))
	expect.Must(c.t, c.Apply(ctx, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: balanced, namespace: %s}, spec: {type: LoadBalancer,
		ipFamilyPolicy: RequireDualStack, externalTrafficPolicy: Local, healthCheckNodePort: %d, ports: [{port: 80}]}}`, api.DefaultNamespace, healthCheckNodePort)))

	both := []int{nodePort, healthCheckNodePort}
	for _, step := range []struct {
		kubeProxy string
		open      map[netip.Addr][]int
	}{
		{`{}`, map[netip.Addr][]int{node.IP: both, node.IPv6: both, public4: nil, public6: nil}},
		{`{"nodePortAddresses": ["203.0.113.0/24"], "healthPort": 10256}`,
			map[netip.Addr][]int{node.IP: {healthPort, nodePort, healthCheckNodePort}, node.IPv6: both, public4: both, public6: nil}},
		{`{"mode": "nftables", "nodePortAddresses": ["2001:db8::/32"], "healthPort": null}`,
			map[netip.Addr][]int{node.IP: both, node.IPv6: both, public4: nil, public6: both}},
	} {
		c.kubectl("patch", "site/factory", "--type=merge", `--patch={"spec": {"kubeProxy": `+step.kubeProxy+`}}`)
		asWanted := func(context.Context) error {
			for ip, want := range step.open {
				if got := c.openPorts(visitor, node, ip, nodePort); !slices.Equal(got, want) {
					return fmt.Errorf("%s answers on %v, want %v", ip, got, want)
				}
			}
			return nil
		}
		expect.Eventually(c.t, "the open ports with kubeProxy: "+step.kubeProxy, asWanted)
		c.awaitSettled("factory")
		expect.Must(c.t, asWanted(ctx))
		if reaches(ctx, node.Host, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), nodePort)) {
			c.t.Errorf("with kubeProxy: %s, the NodePort answers on loopback", step.kubeProxy)
		}
	}
}

// openPorts returns the ports that a host reaches at one of a node's addresses, apart from the kubelet's. It tries
// those on which anything listens on the node, and others that are given.
func (c cluster) openPorts(from *lab.Host, node *lab.Node, ip netip.Addr, others ...int) []int {
	c.t.Helper()
	listeners, err := node.Run(c.t.Context(), "ss", "--no-header", "--listening", "--tcp", "--numeric")
	expect.Must(c.t, err)
	ports := slices.Clone(others)
	for line := range strings.Lines(listeners) {
		local := strings.Fields(line)[3]
		port, err := strconv.Atoi(local[strings.LastIndex(local, ":")+1:])
		expect.Must(c.t, err)
		ports = append(ports, port)
	}
	const kubeletPort = 10250
	if !reaches(c.t.Context(), from, netip.AddrPortFrom(node.IP, kubeletPort)) {
		c.t.Errorf("%s does not even reach the kubelet of %s", from.Name, node.Name)
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port int) bool {
		return port == kubeletPort || !reaches(c.t.Context(), from, netip.AddrPortFrom(ip, uint16(port)))
	})
}

// reaches can be patient, because a closed port refuses at once.
func reaches(ctx context.Context, from *lab.Host, address netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := from.Dial(ctx, "tcp", address.String())
	if err == nil {
		conn.Close()
	}
	return err == nil
}
