package plan

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/internal/imageref"
)

// Program is a Service proxy that a pod runs. It is empty for any other program.
type Program string

// The programs.
const (
	ProgramKubeProxy Program = "kube-proxy"
	ProgramCilium    Program = "cilium-agent"
)

// programOf reads the command, because names mislead: windows-kube-proxy-initializer
// and azad-kube-proxy are not proxies, and a copy of kube-proxy may have any name.
// Off the host's network a program cannot proxy for the node, and any tenant may run it there.
func programOf(spec *corev1.PodSpec) Program {
	if !spec.HostNetwork {
		return ""
	}
	for _, c := range spec.Containers {
		switch {
		case runsKubeProxy(c):
			return ProgramKubeProxy
		case runs(c, ProgramCilium, "cilium"):
			return ProgramCilium
		}
	}
	return ""
}

func runsKubeProxy(c corev1.Container) bool { return runs(c, ProgramKubeProxy, "kube-proxy") }

// runs reports whether the container runs the program, which is the default
// command of images with the given name.
func runs(c corev1.Container, program Program, imageName string) bool {
	argv := slices.Concat(c.Command, c.Args)
	if len(c.Command) == 0 && (len(argv) == 0 || strings.HasPrefix(argv[0], "-")) {
		if ref, err := imageref.Parse(c.Image); err == nil && ref.Program() == imageName {
			argv = slices.Insert(argv, 0, string(program))
		}
	}
	return invokes(argv, program)
}

var (
	// wrappers run the rest of their command line.
	wrappers = []string{"exec", "env", "go-runner", "hyperkube", "tini", "dumb-init", "then", "else", "do"}
	shells   = []string{"sh", "bash", "ash", "dash"}
	// oneShot flags make kube-proxy exit without serving.
	oneShot      = regexp.MustCompile(`^--(cleanup|version|init-only|help)(=true)?$`)
	commandBreak = regexp.MustCompile(`[;&|\n()]`)
)

func invokes(argv []string, program Program) bool {
	for i, word := range argv {
		name := path.Base(strings.Trim(word, `"'`))
		switch {
		case strings.HasPrefix(word, "-"), strings.Contains(word, "="), slices.Contains(wrappers, name):
			// A wrapper, its flag, or a variable: the command is yet to come.
		case name == string(program), program == ProgramKubeProxy && name == "proxy" && i > 0 && path.Base(argv[i-1]) == "hyperkube":
			return !slices.ContainsFunc(argv[i+1:], oneShot.MatchString)
		case slices.Contains(shells, name):
			return slices.ContainsFunc(argv[i+1:], func(script string) bool { return scriptInvokes(script, program) })
		default:
			return false
		}
	}
	return false
}

func scriptInvokes(script string, program Program) bool {
	commands := commandBreak.Split(strings.ReplaceAll(script, "\\\n", " "), -1)
	return slices.ContainsFunc(commands, func(command string) bool { return invokes(strings.Fields(command), program) })
}
