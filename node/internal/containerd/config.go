//go:build linux

// Package containerd reads and writes containerd's config, and manages its containers and images through ctr.
package containerd

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/node/internal/host"
)

const (
	// Program is where we install containerd.
	Program = "/usr/local/bin/containerd"
	// ConfigFile is containerd's default config.
	ConfigFile = "/etc/containerd/config.toml"
	// HostsFile, in the folder for registries, applies to all of them.
	HostsFile = "/_default/hosts.toml"
	// CNIDir is where Calico, Flannel and Cilium install their plugins.
	CNIDir = "/opt/cni/bin"

	defaultSocket     = "/run/containerd/containerd.sock"
	defaultCNIConfDir = "/etc/cni/net.d"
	hostsDir          = "/etc/containerd/certs.d"
	// dropIns is where NVIDIA's toolkit, among others, adds its runtime.
	dropIns = "/etc/containerd/conf.d/*.toml"
)

var (
	configFlag = regexp.MustCompile(` (?:-c|--config)[= ](\S+)`)
	// versionWord also matches Debian's 1.6.20~ds1.
	versionWord = regexp.MustCompile(` v?(\d+\.\d+\.\d+)`)
)

// Config is the part of containerd's effective config that a node depends on.
type Config struct {
	Socket        string
	SystemdCgroup bool
	CRIDisabled   bool
	PauseImage    string
	// HostsDir is the folder for registry mirrors, or empty if there is none.
	HostsDir   string
	CNIDirs    []string
	CNIConfDir string
}

// document is containerd's TOML. Version 2 has one CRI plugin, which version 3 splits in two. Version 4 moves the socket into a plugin.
type document struct {
	Version         int      `toml:"version"`
	Imports         []string `toml:"imports"`
	DisabledPlugins []string `toml:"disabled_plugins,omitempty"`
	GRPC            listener `toml:"grpc,omitempty"`
	Plugins         struct {
		CRI     cri      `toml:"io.containerd.grpc.v1.cri,omitempty"`
		Images  cri      `toml:"io.containerd.cri.v1.images,omitempty"`
		Runtime cri      `toml:"io.containerd.cri.v1.runtime,omitempty"`
		Server  listener `toml:"io.containerd.server.v1.grpc,omitempty"`
	} `toml:"plugins"`
}

type listener struct {
	Address string `toml:"address,omitempty"`
}

type cri struct {
	SandboxImage        string `toml:"sandbox_image,omitempty"`
	RestrictOOMScoreAdj bool   `toml:"restrict_oom_score_adj,omitempty"`
	PinnedImages        struct {
		Sandbox string `toml:"sandbox"`
	} `toml:"pinned_images,omitempty"`
	Registry struct {
		ConfigPath string `toml:"config_path"`
	} `toml:"registry,omitempty"`
	CNI struct {
		BinDir  string   `toml:"bin_dir,omitempty"`
		BinDirs []string `toml:"bin_dirs,omitempty"`
		ConfDir string   `toml:"conf_dir,omitempty"`
	} `toml:"cni,omitempty"`
	Containerd struct {
		DefaultRuntime string             `toml:"default_runtime_name,omitempty"`
		Runtimes       map[string]runtime `toml:"runtimes"`
	} `toml:"containerd,omitempty"`
}

type runtime struct {
	Type    string `toml:"runtime_type"`
	Options struct {
		SystemdCgroup bool `toml:"SystemdCgroup"`
	} `toml:"options"`
}

// sections returns where this version keeps the settings for images, and those for running containers.
func (d *document) sections() (images, running *cri) {
	if d.Version < 3 {
		return &d.Plugins.CRI, &d.Plugins.CRI
	}
	return &d.Plugins.Images, &d.Plugins.Runtime
}

// FileInUse returns the config file that containerd's unit starts it with, which need not exist.
func FileInUse(ctx context.Context) string {
	if match := configFlag.FindStringSubmatch(host.ContainerdUnit.Property(ctx, "ExecStart")); match != nil {
		return match[1]
	}
	return ConfigFile
}

// Read asks a containerd program what it makes of the config that is in use, imports included.
func Read(ctx context.Context, program string) (Config, error) {
	args := []string{"config", "dump"}
	if file := FileInUse(ctx); file != ConfigFile { // only the default file may be missing
		args = append([]string{"--config", file}, args...)
	}
	dump, err := host.Run(ctx, program, args...)
	if err != nil {
		return Config{}, err
	}
	return parse(dump)
}

func parse(dump string) (Config, error) {
	var d document
	if err := toml.Unmarshal([]byte(dump), &d); err != nil {
		return Config{}, fmt.Errorf("reading what 'containerd config dump' prints: %w", err)
	}
	images, running := d.sections()
	c := Config{
		Socket:        cmp.Or(d.Plugins.Server.Address, d.GRPC.Address, defaultSocket),
		SystemdCgroup: running.Containerd.Runtimes[running.Containerd.DefaultRuntime].Options.SystemdCgroup,
		CRIDisabled:   slices.ContainsFunc(d.DisabledPlugins, func(name string) bool { return slices.Contains(strings.Split(name, "."), "cri") }),
		PauseImage:    cmp.Or(images.PinnedImages.Sandbox, images.SandboxImage),
		CNIDirs:       running.CNI.BinDirs,
		CNIConfDir:    cmp.Or(running.CNI.ConfDir, defaultCNIConfDir),
	}
	c.HostsDir, _, _ = strings.Cut(images.Registry.ConfigPath, ":")
	if running.CNI.BinDir != "" || len(c.CNIDirs) == 0 {
		c.CNIDirs = []string{cmp.Or(running.CNI.BinDir, CNIDir)}
	}
	return c, nil
}

// Default is the Config of the file that Render makes.
func Default() Config {
	return Config{Socket: defaultSocket, SystemdCgroup: true, HostsDir: hostsDir, CNIDirs: []string{CNIDir}, CNIConfDir: defaultCNIConfDir}
}

// Options are what varies in our config.
type Options struct {
	PauseImage string
	// RestrictOOMScore is for a machine that lacks CAP_SYS_RESOURCE, where no pod may lower its OOM score.
	RestrictOOMScore bool
}

// Render returns our config, in the program's own version of the format. containerd refuses or ignores
// settings when a drop-in is of a newer version than the main file.
func Render(ctx context.Context, program string, options Options) ([]byte, error) {
	defaults, err := host.Run(ctx, program, "config", "default")
	if err != nil {
		return nil, err
	}
	var own document
	if err := toml.Unmarshal([]byte(defaults), &own); err != nil {
		return nil, fmt.Errorf("reading what 'containerd config default' prints: %w", err)
	}
	return render(own.Version, options)
}

func render(version int, options Options) ([]byte, error) {
	d := document{Version: version, Imports: []string{dropIns}}
	images, running := d.sections()
	if version < 3 {
		images.SandboxImage = options.PauseImage
		running.CNI.BinDir = CNIDir
	} else {
		images.PinnedImages.Sandbox = options.PauseImage
	}
	images.Registry.ConfigPath = hostsDir
	runc := runtime{Type: "io.containerd.runc.v2"}
	runc.Options.SystemdCgroup = true
	running.Containerd.Runtimes, running.RestrictOOMScoreAdj = map[string]runtime{"runc": runc}, options.RestrictOOMScore
	return toml.Marshal(d)
}

// RenderHosts returns a HostsFile that sends pulls to a mirror.
func RenderHosts(mirror string) ([]byte, error) {
	type registry struct {
		Capabilities []string `toml:"capabilities"`
	}
	return toml.Marshal(map[string]map[string]registry{"host": {mirror: {Capabilities: []string{"pull", "resolve"}}}})
}

// Version returns the version of a containerd program.
func Version(ctx context.Context, program string) (*version.Version, error) {
	banner, err := host.Run(ctx, program, "--version")
	if err != nil {
		return nil, err
	}
	match := versionWord.FindStringSubmatch(banner)
	if match == nil {
		return nil, fmt.Errorf("%q names no version", banner)
	}
	return version.ParseGeneric(match[1])
}
