//go:build linux

package preflight

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/google/shlex"
	"golang.org/x/net/http/httpproxy"

	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
)

// unitDirs are in rising order of precedence.
var unitDirs = []string{"/lib/systemd/system", "/usr/lib/systemd/system", "/usr/local/lib/systemd/system", "/run/systemd/system", host.UnitDir}

// environment maps the names of variables to their values.
type environment map[string]string

func (e environment) add(assignments ...string) {
	for _, assignment := range assignments {
		if name, value, ok := strings.Cut(assignment, "="); ok {
			e[name] = value
		}
	}
}

// addWords reads assignments that are quoted as in a shell.
func (e environment) addWords(text string) {
	words, _ := shlex.Split(text) // systemd too ignores what follows a quote that is not closed
	e.add(words...)
}

// checkHTTPProxy finds a proxy that would capture traffic to the API server. The kubelet dials its address,
// and CNI plugins, which inherit containerd's environment, dial its ClusterIP.
func checkHTTPProxy(ctx context.Context, m *machine.Machine) (findings []Finding) {
	shell, manager := environment{}, environment{}
	shell.add(os.Environ()...)
	listing, _ := host.Run(ctx, "systemctl", "show-environment") // the check system reports a missing systemd
	manager.addWords(strings.ReplaceAll(listing, "=$'", "='"))

	apiHost, clusterIP := m.Settings.APIServer().Host(), m.Settings.Cluster.ServiceAddress.Addr().String()
	exempt := []string{apiHost}
	for _, services := range m.Settings.Cluster.ServiceRanges {
		exempt = append(exempt, services.String())
	}
	report := func(source string, env environment) bool {
		proxy := (&httpproxy.Config{HTTPSProxy: cmp.Or(env["HTTPS_PROXY"], env["https_proxy"]), NoProxy: cmp.Or(env["NO_PROXY"], env["no_proxy"])}).ProxyFunc()
		for _, target := range []string{apiHost, clusterIP} {
			if via, _ := proxy(&url.URL{Scheme: "https", Host: bracketed(target)}); via != nil {
				findings = append(findings, found(fmt.Sprintf("Add %s to NO_PROXY there.", strings.Join(exempt, ",")),
					"The HTTPS_PROXY of %s would capture traffic to %s.", source, target)...)
				return true
			}
		}
		return false
	}
	report("this shell", shell)
	if !report("systemd", manager) {
		for _, service := range []host.Unit{host.ContainerdUnit, host.KubeletUnit} {
			report("the unit "+string(service), unitEnvironment(m.Root, service, manager))
		}
	}
	return findings
}

func bracketed(host string) string {
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

// unitEnvironment reads a unit's files rather than asking systemd, which loads no drop-in until we have written the unit.
func unitEnvironment(root host.Root, service host.Unit, inherited environment) environment {
	var main string
	dropIns := map[string]string{}
	for _, dir := range unitDirs {
		file := path.Join(dir, path.Base(service.File()))
		if root.Exists(file) {
			main = file
		}
		for _, dropIn := range slices.Concat(root.Glob(dir+"/service.d/*.conf"), root.Glob(file+".d/*.conf")) {
			dropIns[path.Base(dropIn)] = dropIn
		}
	}
	files := []string{main}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	values := map[string][]string{}
	for _, file := range files {
		options, _ := unit.DeserializeOptions(strings.NewReader(root.Read(file))) // systemd too uses as much as it can read
		for _, option := range options {
			if values[option.Name] = append(values[option.Name], option.Value); option.Value == "" {
				delete(values, option.Name)
			}
		}
	}
	env := maps.Clone(inherited)
	for _, value := range values["Environment"] {
		env.addWords(strings.ReplaceAll(value, "\\\n", " "))
	}
	for _, file := range values["EnvironmentFile"] {
		for line := range strings.Lines(root.Read(strings.TrimPrefix(file, "-"))) {
			if name, value, ok := strings.Cut(line, "="); ok {
				env[strings.TrimSpace(name)] = strings.Trim(strings.TrimSpace(value), `"'`)
			}
		}
	}
	return env
}
