//go:build linux

package record

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/node/internal/containerd"
	"github.com/mooring-dev/mooring/node/internal/host"
)

// This file reads a machine whose ledger is of the first format, which a Bash script wrote. That script stored
// neither checksums nor settings, so both are worked out from the files that it left.

var (
	firstContainerdConfig = regexp.MustCompile(`^version = 2
\[plugins."io.containerd.grpc.v1.cri"\]
(?:  sandbox_image = "(.*)"\n)?(?:  restrict_oom_score_adj = true\n)?\[plugins."io.containerd.grpc.v1.cri".registry\]
  config_path = "/etc/containerd/certs.d"
\[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc\]
  runtime_type = "io.containerd.runc.v2"
\[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options\]
  SystemdCgroup = true$`)
	firstKubeconfig = regexp.MustCompile(`server: "(.*?)", tls-server-name: "(.*?)"`)
	firstPauseImage = regexp.MustCompile(`(?m)^ *sandbox_image = ["'](.*)["']`)
	firstHostsFile  = regexp.MustCompile(`^\[host."(.*)"\]`)
)

// firstKubeletConfig holds the values that the script gave the kubelet on every machine.
const firstKubeletConfig = `{
	"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
	"authentication": {"anonymous": {"enabled": false}, "webhook": {"enabled": true}, "x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
	"authorization": {"mode": "Webhook"}, "readOnlyPort": 0, "rotateCertificates": true, "staticPodPath": "/etc/kubernetes/manifests"
}`

// firstKubeletKeys are the keys whose values the script chose for each machine. Any other is the user's.
var firstKubeletKeys = []string{
	"clusterDNS", "clusterDomain", "providerID", "registerWithTaints", "cgroupDriver", "containerRuntimeEndpoint", "failSwapOn", "failCgroupV1",
}

// addChecksums takes a file for unchanged if it was last written while the script ran. The script wrote the node's
// name seconds before its last file, and changed Dir as it ended.
func (r *Record) addChecksums() {
	end := r.modified(Dir)
	if named := r.modified(NodeName.path()); !named.IsZero() && named.Add(time.Minute).Before(end) {
		end = named.Add(time.Minute)
	}
	for _, name := range r.List(File) {
		unchanged := !r.modified(name).After(end)
		if name == containerd.ConfigFile { // this is the one that tools edit, some of them keeping its time
			unchanged = firstContainerdConfig.MatchString(r.Root.Read(name))
		}
		if sum, err := r.sum(name); err == nil && unchanged {
			r.entries = append(r.entries, entry{checksum, sum + " " + name})
		}
	}
}

func (r *Record) modified(name string) time.Time {
	info, err := os.Stat(r.Root.Path(name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// recoverSettings reads the settings back from the files that the script wrote. The result names no Site, no mirror
// and no Service range, which those files do not hold.
func (r *Record) recoverSettings(script *join.Settings) (*join.Settings, error) {
	if !r.Has(File, host.KubeletDropIn) {
		return nil, nil
	}
	var config kubelet.KubeletConfiguration
	if err := yaml.Unmarshal([]byte(r.Root.Read(host.KubeletConfig)), &config); err != nil {
		return nil, fmt.Errorf("%s holds this machine's taints and provider ID, and must be fixed first: %w", host.KubeletConfig, err)
	}
	gated := slices.Contains(config.RegisterWithTaints, join.Gate)
	s := &join.Settings{KubeletVersion: r.Get(KubeletVersion), Cluster: join.Cluster{CA: r.Root.Read(host.CAFile)}}
	s.Flags = join.Flags{
		Taints:        slices.DeleteFunc(config.RegisterWithTaints, func(t corev1.Taint) bool { return t == join.Gate }),
		Gate:          &gated,
		ProviderID:    config.ProviderID,
		ClusterDomain: config.ClusterDomain,
		ClusterDNS:    parseAddresses(config.ClusterDNS),
	}
	s.Flags.Labels, _ = labels.ConvertSelectorToLabelsMap(r.kubeletFlag("node-labels")) // the kubelet has accepted them
	delete(s.Flags.Labels, api.LabelJoined)
	if r.Owns(host.HostLabels) { // a changed file is kept as it is
		s.Flags.HostLabels, _ = labels.ConvertSelectorToLabelsMap(strings.ReplaceAll(r.Root.Read(host.HostLabels), "\n", ","))
	}
	// The script chose one address at most, so two were given. One is kept by [Record.Address] while the machine has it.
	if addresses := parseAddresses(strings.Split(r.kubeletFlag("node-ip"), ",")); len(addresses) > 1 {
		s.Flags.NodeIPs = addresses
	}
	if match := firstKubeconfig.FindStringSubmatch(r.Root.Read(host.Kubeconfig)); match != nil {
		s.Cluster.APIServer = state.APIServer{URL: match[1], TLSServerName: match[2], Source: state.SourceFlag}
		s.Flags.APIServer = s.Cluster.APIServer
	}
	if match := firstPauseImage.FindStringSubmatch(r.Root.Read(containerd.ConfigFile)); match != nil && r.Has(File, containerd.ConfigFile) {
		s.Flags.PauseImage = match[1]
	}
	for _, name := range r.List(File) {
		if strings.HasSuffix(name, containerd.HostsFile) {
			if match := firstHostsFile.FindStringSubmatch(r.Root.Read(name)); match != nil {
				s.Flags.RegistryMirror = match[1]
			}
		}
	}
	if config.FailSwapOn != nil && !*config.FailSwapOn {
		s.Flags.Skip = append(s.Flags.Skip, join.CheckSwap)
	}
	if config.FailCgroupV1 != nil && !*config.FailCgroupV1 {
		s.Flags.Skip = append(s.Flags.Skip, join.CheckCgroups)
	}
	if script != nil {
		dropDiscovered(&s.Flags, script)
	}
	return s, nil
}

// dropDiscovered clears the recovered values that the cluster supplies too, so that they follow the cluster from
// now on. The files do not say which values were given as flags, so one that differs is taken to have been.
func dropDiscovered(flags *join.Flags, script *join.Settings) {
	if flags.APIServer.Same(script.Cluster.APIServer) {
		flags.APIServer = state.APIServer{}
	}
	if slices.Equal(flags.ClusterDNS, script.Cluster.DNS) {
		flags.ClusterDNS = nil
	}
	if flags.ClusterDomain == script.Cluster.Domain {
		flags.ClusterDomain = ""
	}
	maps.DeleteFunc(flags.Labels, func(key, value string) bool {
		needed, found := script.Site.Labels[key]
		return found && needed == value
	})
}

// KubeletConfigBase returns, as JSON, the kubelet's config as we last made it. current is the file as it is now, as JSON.
func (r *Record) KubeletConfigBase(current []byte) ([]byte, error) {
	if r.IsSet(BaseKubeletConfig) {
		return []byte(r.Get(BaseKubeletConfig)), nil
	}
	var values map[string]json.RawMessage
	if err := json.Unmarshal(current, &values); err != nil {
		return nil, err
	}
	maps.DeleteFunc(values, func(key string, value json.RawMessage) bool {
		ourResolver := key == "resolvConf" && string(value) == `"/run/systemd/resolve/resolv.conf"`
		return !ourResolver && !slices.Contains(firstKubeletKeys, key)
	})
	if err := json.Unmarshal([]byte(firstKubeletConfig), &values); err != nil {
		return nil, err
	}
	return json.Marshal(values)
}

// kubeletFlag returns the value of a flag in the kubelet's drop-in, or "".
func (r *Record) kubeletFlag(name string) string {
	for _, word := range strings.Fields(r.Root.Read(host.KubeletDropIn)) {
		if value, found := strings.CutPrefix(word, "--"+name+"="); found {
			return value
		}
	}
	return ""
}

func parseAddresses(texts []string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
