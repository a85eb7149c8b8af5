package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/lab"
	"github.com/mooring-dev/mooring/test/lab/mirror"
)

//go:embed sites.yaml
var sites string

const roles = `apiVersion: v1
kind: ConfigMap
metadata: {name: mooring-config, namespace: mooring-system}
data:
  config.yaml: |
    roles:
      - fromLabel: nodeGroup
      - fromLabel: agentpool
`

// machines are the two hosts that join the cluster from outside, each from behind a router of its own.
var machines = []struct {
	lab.HostOptions
	site, label string
}{
	{lab.HostOptions{Name: "shop-1", Subnet: "192.168.1.10/32", Systemd: true}, "shop", "nodeGroup=edge"},
	{lab.HostOptions{Name: "gpu-1", Subnet: "192.168.1.20/32", Systemd: true, DMI: map[string]string{"sys_vendor": "Amazon EC2", "product_name": "g5.xlarge"}}, "aws", "nodeGroup=gpu"},
}

// demo runs the steps of `make demo`. Each result that it prints comes from a real request or command.
type demo struct {
	out   io.Writer
	began time.Time

	lab *lab.Lab
	// cloud is a pod on the provider's node, and cloudURL the ClusterIP of its Service.
	cloud    *lab.Pod
	cloudURL string
	// hosts are the provider's node and then the machines.
	hosts []*lab.Host
}

func newDemo(out io.Writer) *demo { return &demo{out: out, began: time.Now()} }

func (d *demo) outside() *lab.Host { return d.hosts[1] }

func (d *demo) run(ctx context.Context, options lab.Options) (err error) {
	d.heading("Starting an AKS-like cluster: its kube-proxy and its CNI run only on the provider's nodes")
	if d.lab, err = lab.Start(ctx, options); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{d.startProvider, d.joinMachines, d.showFault, d.install, d.showRepair, d.showPlugin, d.showApp} {
		if err := step(ctx); err != nil {
			report := d.lab.Report(ctx)
			for _, host := range d.hosts[min(1, len(d.hosts)):] {
				report += host.Report(ctx)
			}
			return fmt.Errorf("%w\n%s", err, report)
		}
	}
	return nil
}

func (d *demo) startProvider(ctx context.Context) error {
	if err := d.lab.InstallProvider(ctx); err != nil {
		return err
	}
	provider, err := d.lab.AddProviderNode(ctx, "aks-system-0")
	if err != nil {
		return err
	}
	d.hosts = append(d.hosts, provider.Host)
	if d.cloud, d.cloudURL, err = d.runApp(ctx, provider.Host, "orders"); err != nil {
		return err
	}
	return errors.Join(d.writeFile("sites.yaml", sites), d.writeFile("roles.yaml", roles))
}

// runApp starts a pod with a Service of the same name, and returns the URL of its ClusterIP.
func (d *demo) runApp(ctx context.Context, on *lab.Host, name string) (*lab.Pod, string, error) {
	pod, err := on.RunPod(ctx, name)
	if err != nil {
		return nil, "", err
	}
	clusterIP, err := d.lab.Kubectl(ctx, "expose", "pod", name, "--port=80", fmt.Sprint("--target-port=", lab.EchoPort), "-o", "jsonpath={.spec.clusterIP}")
	return pod, "http://" + clusterIP, err
}

func (d *demo) joinMachines(ctx context.Context) error {
	d.heading("Joining two plain machines from behind NAT, each with a generated script")
	downloads, err := mirror.Start(d.lab)
	if err != nil {
		return err
	}
	var joins errgroup.Group
	for _, machine := range machines {
		if machine.LAN, err = d.lab.AddLAN(ctx, machine.site); err != nil {
			return err
		}
		host, err := d.lab.AddHost(ctx, machine.HostOptions)
		if err != nil {
			return err
		}
		d.hosts = append(d.hosts, host)
		args := []string{"mooring", "bootstrap", "-f", "sites.yaml", "--site", machine.site, "--label", machine.label}
		fmt.Fprintf(d.out, "$ kubectl %s … | on %s bash -s -- --wait registered\n", strings.Join(args, " "), host.Name)
		joins.Go(func() error { return d.join(ctx, host, slices.Concat(args, downloads.Flags)) })
	}
	return joins.Wait()
}

func (d *demo) join(ctx context.Context, host *lab.Host, args []string) error {
	if err := host.RemoveRuntime(ctx); err != nil {
		return err
	}
	var script, log strings.Builder
	generate := d.kubectl(ctx, args...)
	generate.Stdout, generate.Stderr = &script, &log
	if err := generate.Run(); err != nil {
		return fmt.Errorf("kubectl mooring bootstrap: %w\n%s", err, &log)
	}
	// Mooring is not installed yet, so the plugin says how to approve the machine's request.
	_, rest, _ := strings.Cut(log.String(), "run: kubectl ")
	approve, _, _ := strings.Cut(rest, "\n")
	fmt.Fprintf(d.out, "$ kubectl %s\n", approve)
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go expect.Wait(waiting, "the request", func(ctx context.Context) error { //nolint:errcheck // the script fails without it
		_, request, _ := strings.Cut(approve, "approve ")
		if _, err := d.lab.Client.CertificatesV1().CertificateSigningRequests().Get(ctx, request, metav1.GetOptions{}); err != nil {
			return err
		}
		return d.kubectl(ctx, strings.Fields(approve)...).Run()
	})
	join := host.Command(ctx, "bash", "-s", "--", "--wait=registered")
	join.Stdin, join.Stdout, join.Stderr = strings.NewReader(script.String()), &log, &log
	if err := join.Run(); err != nil {
		return fmt.Errorf("the script on %s: %w\n%s", host.Name, err, &log)
	}
	return nil
}

func (d *demo) showFault(ctx context.Context) error {
	d.heading("The machines are NotReady, and no ClusterIP works on them")
	if err := d.awaitAnswer(ctx, d.hosts[0].Name, d.hosts[0], d.cloudURL); err != nil {
		return err
	}
	for _, host := range d.hosts[1:] {
		if _, err := host.Fetch(ctx, d.cloudURL); err == nil || host.Ready(ctx) == nil {
			return fmt.Errorf("%s worked before Mooring was installed", host.Name)
		}
		d.printRequest(host.Name, d.cloudURL, "no answer")
	}
	return d.show(ctx, "get", "nodes")
}

func (d *demo) install(ctx context.Context) error {
	d.heading("Installing Mooring, and saying which nodes form a Site")
	fmt.Fprintln(d.out, "$ kubectl apply -f manifests/install.yaml")
	if err := d.lab.InstallMooring(ctx); err != nil {
		return err
	}
	fmt.Fprintf(d.out, "$ cat sites.yaml\n%s", sites)
	return d.show(ctx, "apply", "-f", "sites.yaml", "-f", "roles.yaml")
}

func (d *demo) showRepair(ctx context.Context) error {
	d.heading("The same requests again")
	for _, host := range d.hosts {
		if err := d.awaitAnswer(ctx, host.Name, host, d.cloudURL); err != nil {
			return err
		}
	}
	err := expect.Wait(ctx, "the Sites to count their nodes", func(ctx context.Context) error {
		counts, err := d.lab.Kubectl(ctx, "get", "sites", "-o", "jsonpath={range .items[*]}{.status.synced}{.status.reachable}{end}")
		if err == nil && counts != strings.Repeat("11", len(machines)) {
			return fmt.Errorf("their counts of synced and reachable nodes are %q", counts)
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(d.show(ctx, "get", "nodes", "-L", "mooring.dev/site,mooring.dev/cloud,mooring.dev/kube-proxy"), d.show(ctx, "get", "sites"))
}

func (d *demo) showPlugin(ctx context.Context) error {
	d.heading("Asking the plugin whether all is well, and why")
	for _, args := range [][]string{{"mooring", "status"}, {"mooring", "check", "--network", "--site=shop"}, {"mooring", "explain", d.outside().Name}} {
		if err := d.showOnceWell(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) showApp(ctx context.Context) error {
	d.heading("An app in the shop calls one in the cloud by name, and is called back")
	till, _, err := d.runApp(ctx, d.outside(), "till")
	if err != nil {
		return err
	}
	for _, call := range [][2]*lab.Pod{{till, d.cloud}, {d.cloud, till}} {
		if err := d.awaitAnswer(ctx, "the pod "+call[0].Name, call[0], "http://"+call[1].Name); err != nil {
			return err
		}
	}
	return d.showOnceWell(ctx, "logs", till.Name)
}

func (d *demo) awaitAnswer(ctx context.Context, name string, from lab.Fetcher, url string) error {
	return expect.Wait(ctx, url+" to answer "+name, func(ctx context.Context) error {
		answer, err := from.Fetch(ctx, url)
		if err == nil {
			d.printRequest(name, url, "answered by "+answer)
		}
		return err
	})
}

func (d *demo) printRequest(from, url, outcome string) {
	fmt.Fprintf(d.out, "  GET %-40s %s\n", url+" from "+from+":", outcome)
}

func (d *demo) heading(text string) {
	fmt.Fprintf(d.out, "\n[%3.0fs] %s\n", time.Since(d.began).Seconds(), text)
}

// show runs kubectl where the user can see it.
func (d *demo) show(ctx context.Context, args ...string) error {
	fmt.Fprintf(d.out, "\n$ kubectl %s\n", strings.Join(args, " "))
	cmd := d.kubectl(ctx, args...)
	cmd.Stdout, cmd.Stderr = d.out, d.out
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("kubectl %s: %w", strings.Join(args, " "), err)
	}
	return nil
}

// showOnceWell is show for a command that fails for as long as anything is still settling.
func (d *demo) showOnceWell(ctx context.Context, args ...string) error {
	line := "kubectl " + strings.Join(args, " ")
	return expect.Wait(ctx, line, func(ctx context.Context) error {
		output, err := d.kubectl(ctx, args...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		_, err = fmt.Fprintf(d.out, "\n$ %s\n%s", line, output)
		return err
	})
}

func (d *demo) kubectl(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.lab.Program("kubectl"), args...)
	cmd.Dir, cmd.Env = d.lab.Dir, d.environment()
	return cmd
}

// environment puts kubectl and the plugin on the PATH, and keeps kubectl out of the user's home.
func (d *demo) environment() []string {
	return append(os.Environ(),
		"PATH="+d.lab.Checkout("bin")+":"+d.lab.Program("")+":"+os.Getenv("PATH"),
		"KUBECONFIG="+d.lab.Kubeconfig, "KUBECACHEDIR="+filepath.Join(d.lab.Dir, "kubectl-cache"))
}

func (d *demo) writeFile(name, content string) error {
	return os.WriteFile(filepath.Join(d.lab.Dir, name), []byte(content), 0o644)
}
