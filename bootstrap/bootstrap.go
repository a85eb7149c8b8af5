// Package bootstrap makes the script with which a plain Linux machine joins a Site.
package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/bootstrap/internal/access"
	"github.com/mooring-dev/mooring/bootstrap/internal/cluster"
	"github.com/mooring-dev/mooring/bootstrap/internal/identity"
	"github.com/mooring-dev/mooring/bootstrap/internal/script"
	"github.com/mooring-dev/mooring/internal/provider"
)

// maxSkew is how many minor versions a kubelet may lag the API server.
const maxSkew = 3

// Result is what [Generate] made.
type Result struct {
	// Output is in the format that was asked for.
	Output string
	// Secret is set if Output holds a token.
	Secret bool
	// Notes are hints and warnings to show to the user.
	Notes []string
}

// Generate reads the cluster and renders the output. Unless the options need no token, it then creates
// a bootstrap token and applies the RBAC for joining. When it fails, it leaves no token behind.
func Generate(ctx context.Context, config *rest.Config, options Options) (Result, error) {
	options.Format, options.TTL = cmp.Or(options.Format, FormatScript), cmp.Or(options.TTL, DefaultTTL)
	settings, err := options.settings()
	if err != nil {
		return Result{}, err
	}
	c, err := cluster.Open(ctx, config, cmp.Or(options.Namespace, api.DefaultNamespace))
	if err != nil {
		return Result{}, err
	}
	g := &generator{options: options, settings: settings, cluster: c}
	site, err := g.place(ctx)
	if err != nil {
		return Result{}, err
	}
	if options.Format == FormatKubeletArgs {
		return Result{Output: g.kubeletArgs(), Notes: g.notes}, nil
	}
	if err := errors.Join(g.discover(ctx, site), g.chooseDownloads()); err != nil {
		return Result{}, err
	}
	token, err := access.NewToken()
	if err != nil {
		return Result{}, err
	}
	output, err := g.render(token)
	if err != nil {
		return Result{}, err
	}
	if err := g.grant(ctx, config, token); err != nil {
		return Result{}, err
	}
	return Result{Output: output, Secret: options.embedsToken(), Notes: g.notes}, nil
}

// generator fills in the settings that the options left open.
type generator struct {
	options  Options
	settings script.Settings
	cluster  *cluster.Cluster
	notes    []string
}

func (g *generator) notef(format string, args ...any) {
	g.notes = append(g.notes, fmt.Sprintf(format, args...))
}

// place finds the Site, and adds the labels that the node needs in order to match it.
func (g *generator) place(ctx context.Context) (*v1alpha1.Site, error) {
	sites, err := g.cluster.Sites(ctx)
	if err != nil {
		return nil, err
	}
	find := func(name string) int {
		return slices.IndexFunc(sites, func(s v1alpha1.Site) bool { return s.Name == name })
	}
	// Pending Sites share one creation time, as they would if applied together, so ties between them are broken by name.
	now := metav1.Now()
	for _, pending := range g.options.PendingSites {
		if i := find(pending.Name); i >= 0 {
			sites[i].Spec = pending.Spec
		} else {
			pending.CreationTimestamp = now
			sites = append(sites, pending)
		}
	}
	i := find(g.options.Site)
	if i < 0 {
		var names []string
		for _, site := range sites {
			names = append(names, site.Name)
		}
		return nil, fmt.Errorf("there is no Site %q among %v: apply it, or pass its manifest with --filename", g.options.Site, names)
	}
	if sites[i].DeletionTimestamp != nil {
		return nil, fmt.Errorf("the Site %s is being deleted", g.options.Site)
	}
	placement, err := identity.Place(identity.Request{
		Site: &sites[i], Sites: sites, Roles: g.cluster.Roles, OnAKS: g.cluster.Provider == provider.AKS,
		Labels: g.settings.Labels, Name: g.settings.NodeName, Addresses: g.settings.NodeIPs,
	})
	g.settings.Labels, g.settings.SiteRanges, g.settings.OverlappingSites = placement.Labels, placement.Ranges, placement.OverlappingSites
	g.notes = placement.Notes
	if g.cluster.Provider == provider.GKE && g.options.ProviderID == "" {
		g.notef("GKE deletes a Node that is not Ready and has no provider ID: consider --provider-id.")
	}
	return &sites[i], err
}

func (g *generator) kubeletArgs() string {
	var args, taints []string
	if len(g.settings.Labels) > 0 {
		args = append(args, "--node-labels="+g.settings.Labels.String())
	}
	for _, taint := range g.settings.Taints {
		taints = append(taints, taint.ToString())
	}
	if len(taints) > 0 {
		args = append(args, "--register-with-taints="+strings.Join(taints, ","))
	}
	if len(g.settings.SiteRanges) > 0 && len(g.settings.NodeIPs) == 0 {
		g.notef("The node's address must be in %v.", g.settings.SiteRanges)
	}
	if len(g.settings.HostLabels) > 0 || g.options.ProviderID != "" {
		g.notef("--host-label and --provider-id are not part of this format: set them with the tool that joins the node.")
	}
	return strings.Join(args, " ") + "\n"
}

// discover reads from the cluster each network setting that no option gave.
func (g *generator) discover(ctx context.Context, site *v1alpha1.Site) (err error) {
	s, c := &g.settings, g.cluster
	if s.APIServer.URL == "" {
		if s.APIServer, err = c.APIServer(ctx, site); err != nil {
			return err
		}
	}
	if s.CA, err = c.CA(ctx); err != nil {
		return err
	}
	if s.ServiceAddress, err = c.ServiceAddress(ctx); err != nil {
		return err
	}
	clusterIP := s.ServiceAddress.Addr()
	if ip, _ := s.APIServer.IP(); ip == clusterIP {
		return fmt.Errorf("%s is the ClusterIP, which works only once the node has joined: pass --api-server with the API server's own address", s.APIServer.URL)
	}
	if s.ServiceRanges, err = c.ServiceRanges(ctx); err != nil {
		return err
	}
	if len(s.ServiceRanges) == 0 {
		s.ServiceRanges = []netip.Prefix{netip.PrefixFrom(clusterIP, clusterIP.BitLen())}
		g.notef("The cluster does not name its Service range, so preflight checks the routes to %s only.", clusterIP)
	}
	if len(s.ClusterDNS) == 0 {
		if s.ClusterDNS, err = c.DNSAddresses(ctx); err != nil {
			return err
		}
	}
	if len(s.ClusterDNS) == 0 {
		g.notef("kube-system has no DNS Service, so pods will use the machine's resolver. To change that, pass --cluster-dns.")
	}
	if s.ClusterDomain == "" {
		s.ClusterDomain, err = c.Domain(ctx)
	}
	return err
}

func (g *generator) chooseDownloads() error {
	s, server := &g.settings, g.cluster.Version
	s.KubeletVersion = "v" + server.String()
	if text := g.options.KubeletVersion; text != "" {
		chosen, err := version.ParseSemantic(text)
		if err != nil {
			return fmt.Errorf("--kubelet-version: %q is not a version such as %s", text, s.KubeletVersion)
		}
		if chosen.Major() != server.Major() || chosen.Minor() > server.Minor() || chosen.Minor()+maxSkew < server.Minor() {
			return fmt.Errorf("--kubelet-version: the API server is %s, and a kubelet may be of no newer minor version, and at most %d older", s.KubeletVersion, maxSkew)
		}
		s.KubeletVersion = "v" + chosen.String()
	}
	if g.options.Checksums == "" {
		if strings.HasPrefix(s.Mirror, "http://") {
			g.notef("The kubelet and its checksum will both come over plain HTTP. To pin it, pass --checksums.")
		}
		return nil
	}
	var err error
	if s.Checksums, err = script.ParseChecksums(g.options.Checksums, s.KubeletVersion); err != nil {
		return fmt.Errorf("--checksums: %w", err)
	}
	return nil
}

func (g *generator) render(token access.Token) (string, error) {
	g.settings.Labels[api.LabelJoined] = "true"
	if g.options.embedsToken() {
		g.settings.Token = string(token)
	}
	switch g.options.Format {
	case FormatToken:
		return string(token) + "\n", nil
	case FormatCloudInit:
		userData, err := g.settings.CloudInit()
		if len(userData) > script.UserDataLimit {
			g.notef("This is %d bytes, and AWS allows %d. For AWS, pipe it through gzip, which cloud-init undoes.", len(userData), script.UserDataLimit)
		}
		return userData, err
	default:
		return g.settings.Shell()
	}
}

// grant creates and tests the token, and applies the RBAC. If the machine fetches its own token at boot, this
// one is deleted again: trying a token is the only way to learn whether the cluster accepts them.
func (g *generator) grant(ctx context.Context, config *rest.Config, token access.Token) error {
	if g.options.NoToken {
		return nil
	}
	asNode := &rest.Config{Host: g.settings.APIServer.URL, Proxy: config.Proxy, TLSClientConfig: rest.TLSClientConfig{
		CAData: []byte(g.settings.CA), ServerName: g.settings.APIServer.TLSServerName,
	}}
	expires := time.Now().Add(g.options.TTL)
	err := token.Grant(ctx, g.cluster.Client, access.Terms{Site: g.options.Site, Namespace: g.options.Namespace, OneMachine: g.options.Format != FormatToken, Expires: expires}, config, asNode)
	switch {
	case errors.Is(err, access.ErrRefused):
		tool := "the cluster's own tool"
		if g.cluster.Provider == provider.EKS {
			tool = "nodeadm"
		}
		return fmt.Errorf("%w\nJoin the machine with %s, and give its kubelet what --format kubelet-args prints", err, tool)
	case err != nil:
		return err
	case !g.options.embedsToken():
		g.notef("No token is embedded. Keep the machines supplied with one from --format token.")
		return token.Revoke(ctx, g.cluster.Client)
	}
	g.notef("The token expires at %s. To end it sooner: kubectl -n kube-system delete secret %s", expires.UTC().Format(time.RFC3339), token.SecretName())
	return nil
}

// Downloads maps kubelet, containerd, runc and cni to the path under a mirror at which the script
// looks for them. arch is amd64 or arm64.
func Downloads(kubeletVersion, arch string) map[string]string {
	paths := script.Downloads(kubeletVersion)
	for name, path := range paths {
		paths[name] = script.ForArch(path, arch)
	}
	return paths
}
