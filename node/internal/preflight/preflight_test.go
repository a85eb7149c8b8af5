//go:build linux

package preflight

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
	"github.com/mooring-dev/mooring/node/internal/network"
	"github.com/mooring-dev/mooring/node/internal/nodetest"
	"github.com/mooring-dev/mooring/node/internal/record"
	"github.com/mooring-dev/mooring/test/expect"
)

type files = nodetest.Files

const (
	gone    = "(this file is missing)"
	program = "#!/bin/sh\n"
	dropIn  = "/etc/systemd/system/containerd.service.d/proxy.conf"
)

var ip, prefix = netip.MustParseAddr, netip.MustParsePrefix

// sound is a machine with which no check finds fault.
var sound = files{
	"/run/systemd/system/.keep": "", "/etc/machine-id": "ours\n", "/proc/sys/kernel/random/boot_id": "this-boot\n",
	"/proc/self/ns/net": "", "/proc/self/ns/pid": "", "/proc/self/ns/mnt": "", "/proc/self/ns/ipc": "", "/proc/self/ns/uts": "",
	"/proc/sys/kernel/osrelease": "6.12.0-55.el10\n", "/lib/modules/6.12.0-55.el10/modules.dep": "",
	unifiedControllers: "cpuset cpu io memory pids\n", host.ResolvConf: "nameserver 192.168.1.1\n",
	"/bin/systemctl": program, "/bin/mount": program, "/bin/umount": program, "/bin/cp": program, "/bin/modprobe": program,
}

func containerdWith(version, dump string) files {
	return files{"/etc/containerd/config.toml": "", "/bin/containerd": program +
		`[ "$1" = --version ] && echo 'containerd github.com/containerd/containerd ` + version + ` abc' || echo "` + dump + `"`}
}

// joined makes the machine one that has joined Site shop as press-1, with kubelet 1.34.3.
func joined(t *testing.T, m *machine.Machine) {
	nodetest.Write(t, m.Root, files{host.ClientCert: "", host.CAFile: "ca\n"})
	expect.Must(t, errors.Join(m.Record.Begin(), m.Record.Adopt(host.CAFile), m.Record.Set(record.NodeName, "press-1"), m.Record.Set(record.KubeletVersion, "v1.34.3")))
	m.Joined, m.Remembered, m.Node = true, new(m.Settings), readyNode()
}

func readyNode() *corev1.Node {
	return &corev1.Node{Status: corev1.NodeStatus{
		NodeInfo:   corev1.NodeSystemInfo{MachineID: "ours", BootID: "this-boot"},
		Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.168.1.10"}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
}

func route(to, via, link string) func(*machine.Machine) {
	gateway, _ := netip.ParseAddr(via)
	return func(m *machine.Machine) {
		m.Network.Routes = append(m.Network.Routes, network.Route{To: prefix(to), Gateway: gateway, Link: link})
	}
}

// The checks root, ports, firewall and disk ask the kernel itself, and are left to the end-to-end tests.
var onRealHosts = []join.Check{join.CheckRoot, join.CheckPorts, join.CheckFirewall, join.CheckDisk}

var cases = map[string]struct {
	files  files
	joined bool
	change func(*machine.Machine)
	// want is the only check that finds fault, if any. Its problem or remedy holds says.
	want      join.Check
	says      string
	transient bool
}{
	"a sound machine":        {},
	"a sound joined machine": {joined: true},

	"no systemd":     {files: files{"/run/systemd/system/.keep": gone}, want: join.CheckSystem},
	"no mount":       {files: files{"/bin/mount": gone}, want: join.CheckTools, says: "mount"},
	"no namespaces":  {files: files{"/proc/self/ns/net": gone}, want: join.CheckKernel, says: "net namespaces"},
	"RHEL 10":        {files: files{"/bin/modprobe": program + "case $2 in xt_*|nft_compat|br_*) exit 1; esac"}, want: join.CheckKernel, says: "kernel-modules-extra-6.12.0-55.el10"},
	"CIS hardening":  {files: files{"/sys/module/overlay/x": "", "/bin/modprobe": program + "[ $2 != overlay ] || echo install /bin/true"}, want: join.CheckKernel, says: "overlay is disabled"},
	"RHEL's install": {files: files{"/bin/modprobe": program + "echo install /sbin/modprobe --ignore-install nf_conntrack"}},
	"modules of another kernel": {
		files: files{"/lib/modules/6.12.0-55.el10/modules.dep": gone, "/proc/filesystems": "nodev\toverlay\n", "/proc/sys/net/netfilter/nf_conntrack_max": ""},
		want:  join.CheckKernel, says: "lacks: br_netfilter.",
	},
	"a Raspberry Pi": {files: files{unifiedControllers: "cpuset cpu io pids"}, want: join.CheckCgroups, says: "off: memory."},
	"cgroup v1 and 1.35": {files: cgroupV1(""), want: join.CheckCgroups, says: "wants cgroup v2",
		change: func(m *machine.Machine) { m.Settings.KubeletVersion = "v1.35.0" }},
	"swap under cgroup v1": {files: cgroupV1("/dev/zram0 partition 1 0 100"), want: join.CheckSwap},
	"swap under cgroup v2": {files: files{"/proc/swaps": "Filename\n/dev/zram0 partition 1 0 100\n"}},

	"sysctl.conf":             {files: files{sysctlConf: "# CIS\r\nnet.ipv4.ip_forward = 0\r\n"}, want: join.CheckSysctl, says: "/etc/sysctl.conf:2"},
	"an alias, with slashes":  {files: files{"/usr/lib/sysctl.d/99-cis.conf": "-net/ipv4/conf/all/forwarding=0"}, want: join.CheckSysctl, says: "99-cis.conf"},
	"a pattern":               {files: files{"/etc/sysctl.d/cis.conf": "net.ipv4.conf.*.forwarding = 0"}, want: join.CheckSysctl},
	"libvirt's bridge":        {files: files{sysctlConf: "net.bridge.bridge-nf-call-iptables = 0"}, want: join.CheckSysctl},
	"a file that ours beats":  {files: files{"/etc/sysctl.d/60-cis.conf": "net.ipv4.ip_forward = 0", sysctlConf: "#net.ipv4.ip_forward=0"}},
	"a file that is hidden":   {files: files{"/usr/lib/sysctl.d/99-cis.conf": "net.ipv4.ip_forward = 0", "/etc/sysctl.d/99-cis.conf": ""}},
	"switched on again later": {files: files{"/etc/sysctl.d/95-cis.conf": "net.ipv4.ip_forward = 0", sysctlConf: "net.ipv4.ip_forward = 1"}},

	"dnsmasq on loopback": {files: files{host.ResolvConf: "nameserver 127.0.0.1\n"}, want: join.CheckResolver},
	"systemd-resolved":    {files: files{host.ResolvConf: "nameserver 127.0.0.53\n", "/run/systemd/resolve/resolv.conf": "nameserver 192.168.1.1\n"}},

	"a timeout": {change: func(m *machine.Machine) { m.APIError = os.ErrDeadlineExceeded }, want: join.CheckAPIAddress, transient: true},
	"another CA": {want: join.CheckAPICertificate,
		change: func(m *machine.Machine) {
			m.APIError = &tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}
		}},
	"a clock that makes the certificate invalid": {want: join.CheckAPICertificate, transient: true, change: func(m *machine.Machine) {
		m.APIError = &tls.CertificateVerificationError{Err: x509.CertificateInvalidError{Reason: x509.Expired}}
	}},
	"a slow clock":     {change: func(m *machine.Machine) { m.Skew = -5 * time.Minute }, want: join.CheckClock, says: "300 seconds", transient: true},
	"an expired token": {change: func(m *machine.Machine) { m.TokenError = machine.ErrTokenRefused }, want: join.CheckToken},
	"a token command that fails": {want: join.CheckToken, transient: true,
		change: func(m *machine.Machine) { m.Settings.Token.Command, m.TokenError = "aws", errors.New("throttled") }},

	"no address yet": {change: func(m *machine.Machine) { m.Addresses = nil }, want: join.CheckNodeAddress, transient: true},
	"outside the Site": {want: join.CheckNodeAddress, transient: true,
		change: func(m *machine.Machine) { m.Settings.Site.NodeRanges = []netip.Prefix{prefix("10.20.0.0/16")} }},
	"a LAN in the Service range":  {change: route("10.96.5.0/24", "", "eth1"), want: join.CheckServiceRoute, says: "10.96.5.0/24 dev eth1"},
	"a gateway for all Services":  {change: route("10.0.0.0/8", "192.168.1.1", "eth0")},
	"a VPN's half of the default": {change: route("0.0.0.0/1", "", "wg0")},
	"Docker in the pod range":     {change: route("172.17.0.0/16", "", "docker0"), want: join.CheckPodRoute, says: "172.17.0.0/16"},
	"a LAN where DNS's pods are":  {change: route("10.244.0.0/16", "", "eth1"), want: join.CheckPodRoute},
	"an earlier join's CNI":       {change: route("172.16.3.0/24", "", "cni0")},
	"a routed pod network":        {change: route("172.16.3.0/24", "192.168.1.3", "eth0")},

	"a proxy in a drop-in": {files: files{dropIn: "[Service]\nEnvironment=\"HTTPS_PROXY=http://proxy:3128\" \\\n  \"NO_PROXY=localhost,api.example\"\n"},
		want: join.CheckHTTPProxy, says: "unit containerd would capture traffic to 10.96.0.1"},
	"a proxy in an environment file": {files: files{"/lib/systemd/system/kubelet.service": "[Service]\nEnvironmentFile=-/etc/default/kubelet\n", "/etc/default/kubelet": "https_proxy=\"http://proxy:3128\"\n"},
		want: join.CheckHTTPProxy, says: "unit kubelet would capture traffic to api.example"},
	"systemd's proxy":       {files: files{"/bin/systemctl": program + "echo HTTPS_PROXY=http://proxy:3128"}, want: join.CheckHTTPProxy, says: "of systemd"},
	"a proxy with NO_PROXY": {files: files{dropIn: "[Service]\nEnvironment=HTTPS_PROXY=http://proxy:3128 NO_PROXY=.example,10.0.0.0/8\n"}},

	"k3s": {files: files{"/var/lib/rancher/k3s/agent/kubelet.kubeconfig": ""}, want: join.CheckOtherCluster},
	"another cluster's script": {joined: true, want: join.CheckOtherCluster,
		change: func(m *machine.Machine) { m.Joined, m.Node, m.Settings.Cluster.CA = false, nil, "other" }},
	"another Site's script": {joined: true, change: func(m *machine.Machine) { m.Settings.Site.Name = "shop-b" }, want: join.CheckSite, says: "is in Site shop,"},
	"a Site that the operator moved it to": {joined: true,
		change: func(m *machine.Machine) {
			m.Settings.Site.Name, m.Node.Labels = "shop-b", map[string]string{api.LabelSite: "shop-b"}
		}},

	"localhost": {change: func(m *machine.Machine) { m.Name = "localhost.localdomain" }, want: join.CheckNodeName},
	"a rename":  {joined: true, change: func(m *machine.Machine) { m.Name = "press-2" }, want: join.CheckNodeName, says: "cannot be renamed"},
	"another machine's name": {want: join.CheckNodeName, says: "another machine, at 192.168.1.10",
		change: func(m *machine.Machine) { m.Node = readyNode(); m.Node.Status.NodeInfo.MachineID = "theirs" }},
	"its own Node, after a reset": {change: func(m *machine.Machine) { m.Node = readyNode() }, want: join.CheckNodeName, says: "kubectl delete node press-1"},
	"a clone of a joined machine": {joined: true, change: func(m *machine.Machine) { m.Node.Status.NodeInfo.BootID = "theirs" }, want: join.CheckNodeName, transient: true},

	"Docker's containerd": {files: containerdWith("v2.1.4", "version = 3\ndisabled_plugins = ['io.containerd.grpc.v1.cri']"), want: join.CheckRuntime, says: "CRI plugin is off"},
	"Debian's CNI folder": {files: containerdWith("v1.7.28", "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '/usr/lib/cni'"), want: join.CheckRuntime, says: "/usr/lib/cni"},
	"two CNI folders":     {files: containerdWith("v2.3.4", "version = 4\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nbin_dirs = ['/usr/lib/cni', '/opt/cni/bin']")},
	"Debian's 1.6":        {files: containerdWith("1.6.20~ds1", "version = 2"), want: join.CheckRuntimeVersion, says: "1.6.20"},
	"1.7 with 1.36": {files: containerdWith("v1.7.30", "version = 2"), want: join.CheckRuntimeVersion,
		change: func(m *machine.Machine) { m.Settings.KubeletVersion = "v1.36.0" }},
	"Podman's network":    {files: files{"/etc/cni/net.d/87-podman-bridge.conflist": ""}, want: join.CheckCNI},
	"one that comes last": {files: files{"/etc/cni/net.d/87-podman-bridge.conflist": "", "/etc/cni/net.d/10-flannel.conflist": ""}},

	"an older script": {joined: true, change: func(m *machine.Machine) { m.Settings.KubeletVersion = "v1.34.1" }, want: join.CheckDowngrade},
	"a patch":         {joined: true, change: func(m *machine.Machine) { m.Settings.KubeletVersion = "v1.34.10" }},
	"a minor upgrade": {joined: true, change: func(m *machine.Machine) { m.Settings.KubeletVersion = "v1.35.0" }, want: join.CheckDrained, says: "kubectl drain press-1"},
	"a minor upgrade when drained": {joined: true,
		change: func(m *machine.Machine) { m.Settings.KubeletVersion, m.Node.Spec.Unschedulable = "v1.35.0", true }},
}

func cgroupV1(swap string) files {
	v1 := files{unifiedControllers: gone, "/proc/swaps": "Filename\n" + swap}
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids"} {
		v1["/sys/fs/cgroup/"+controller+"/cgroup.procs"] = ""
	}
	return v1
}

func TestChecks(t *testing.T) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			present := maps.Clone(sound)
			maps.Copy(present, tc.files)
			maps.DeleteFunc(present, func(_, content string) bool { return content == gone })
			root := nodetest.New(t, present)
			t.Setenv("PATH", root.Path("/bin"))
			t.Setenv("HTTPS_PROXY", "")
			t.Setenv("https_proxy", "")
			m, err := machine.Open(root, &join.Settings{
				KubeletVersion: "v1.34.3",
				Site:           join.Site{Name: "shop", PodRanges: []netip.Prefix{prefix("172.16.0.0/14")}},
				Flags:          join.Flags{NodeName: "press-1", Skip: onRealHosts},
				Cluster: join.Cluster{
					APIServer: state.APIServer{URL: "https://api.example"}, CA: "ca", ServiceAddress: netip.MustParseAddrPort("10.96.0.1:443"),
					ServiceRanges: []netip.Prefix{prefix("10.96.0.0/16")}, DNSPodRanges: []netip.Prefix{prefix("10.244.1.0/24")},
				},
			})
			expect.Must(t, err)
			// DHCP has moved the machine from the address that its Node has.
			m.Addresses = []netip.Addr{ip("192.168.1.50")}
			m.Network = network.State{Addresses: []network.Address{{Addr: m.Addresses[0], Link: "eth0"}}, RoutesToServices: true}
			if tc.joined {
				joined(t, m)
			}
			if tc.change != nil {
				tc.change(m)
			}
			got := Findings(t.Context(), m)
			if tc.want == "" && len(got) == 0 {
				return
			}
			if len(got) != 1 || got[0].Check != tc.want || got[0].Transient != tc.transient || got[0].Remedy == "" || !strings.Contains(got[0].Problem+got[0].Remedy, tc.says) {
				t.Errorf("got %#v", got)
			}
		})
	}
}

func TestEveryCheckIsTestedAndDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/bootstrap.md")
	expect.Must(t, err)
	tested := map[join.Check]bool{}
	for _, id := range onRealHosts {
		tested[id] = true
	}
	for _, tc := range cases {
		tested[tc.want] = true
	}
	for _, id := range join.Checks {
		if documented := strings.Contains(string(page), "\n| `"+string(id)+"` |"); checks[id] == nil || !tested[id] || !documented {
			t.Errorf("%s: tested is %t, and documented is %t", id, tested[id], documented)
		}
	}
}

func TestDisks(t *testing.T) {
	const gib = 1 << 30 / 4096
	for _, tc := range []struct {
		dir    string
		disk   unix.Statfs_t
		joined bool
		want   string
	}{
		{dir: "/var/lib/kubelet", disk: unix.Statfs_t{Blocks: 8 * gib, Bavail: 2 * gib, Flags: unix.ST_NOEXEC}},
		{dir: "/var/lib/kubelet", disk: unix.Statfs_t{Blocks: 100 * gib, Bavail: 9 * gib}, want: "would evict pods"},
		{dir: "/var/lib/kubelet", disk: unix.Statfs_t{Blocks: 100 * gib, Bavail: 9 * gib}, joined: true},
		{dir: "/opt/mooring/bin", disk: unix.Statfs_t{Flags: unix.ST_NOEXEC}, want: "no program may run"},
		{dir: "/usr/local/bin", disk: unix.Statfs_t{Flags: unix.ST_RDONLY}, want: "read-only"},
	} {
		tc.disk.Bsize = 4096
		if got := judgeDisk(tc.dir, tc.disk, tc.joined); (len(got) == 0) != (tc.want == "") || len(got) > 0 && !strings.Contains(got[0].Problem, tc.want) {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}
