// Package xwikitest stands in for XWiki in tests: its tables on a real
// PostgreSQL, its cores on a real Solr, and a JVM that runs the bridge's page
// as the XAR has it, on real Groovy and Quartz and stand-ins for XWiki's own classes.
package xwikitest

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	_ "embed" // for the stand-ins
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"github.com/soloist/soloist/internal/child"
	"github.com/soloist/soloist/internal/xmldoc"
	"github.com/soloist/soloist/internal/xwiki/bridge"
)

// What every stand-in XWiki has. XWiki.Admin has programming right too.
const (
	User     = "Soloist"
	Password = "the pässword:of the tests"
	TimeZone = "Asia/Tokyo"
)

//go:embed standins.groovy
var standIns string

// loader compiles the stand-ins and starts them. It exits when its input closes.
const loader = `
	def (standIns, page, password) = new groovy.json.JsonSlurper().parseText(System.in.newReader('UTF-8').readLine())
	def classes = new GroovyClassLoader(getClass().classLoader)
	def unit = new org.codehaus.groovy.control.CompilationUnit(classes)
	standIns.split(/(?m)^(?=package )/).tail().eachWithIndex { text, i -> unit.addSource("part${i}.groovy", text) }
	unit.compile(org.codehaus.groovy.control.Phases.CLASS_GENERATION)
	def pending = unit.classes.collectEntries { [it.name, it.bytes] }
	def standInClasses = new GroovyClassLoader(classes) {
		Class findClass(String name) {
			byte[] bytes = pending[name]
			if (bytes == null) throw new ClassNotFoundException(name)
			defineClass(name, bytes)
		}
	}
	standInClasses.loadClass('example.Instance').serve(page, password, standInClasses)
	System.in.read()
	System.exit(0)`

var errMissing = errors.New("the bridge's tests need Groovy 4 and Quartz 2; .ci/run installs them")

// jvm returns the address of this test binary's one JVM, which ends with it.
var jvm = sync.OnceValues(func() (address string, err error) {
	java, classPath, err := findJava()
	if err != nil {
		return "", err
	}
	page, err := bridgeScript()
	if err != nil {
		return "", err
	}
	cmd := exec.Command(java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-Duser.timezone="+TimeZone,
		"-Dsun.net.httpserver.nodelay=true", "-cp", classPath, "groovy.ui.GroovyMain", "-e", loader)
	cmd.Stderr = os.Stderr
	input, noInput := cmd.StdinPipe()
	output, noOutput := cmd.StdoutPipe()
	if err := cmp.Or(noInput, noOutput); err != nil {
		return "", err
	}
	if err := child.Start(cmd, syscall.SIGKILL); err != nil {
		return "", err
	}
	go cmd.Wait() //nolint:errcheck // it keeps the pipes open while this process lives
	if err := json.NewEncoder(input).Encode([]string{standIns, page, Password}); err != nil {
		return "", err
	}
	port, err := bufio.NewReader(output).ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("the JVM did not start: %w", err)
	}
	return "127.0.0.1:" + strings.TrimSpace(port), nil
})

// findJava looks in GROOVY_HOME and QUARTZ_JAR, and then where .ci/run installs.
func findJava() (java, classPath string, err error) {
	installed := tools("groovy")
	groovy := filepath.Join(cmp.Or(os.Getenv("GROOVY_HOME"), filepath.Join(installed, "libexec", "groovy")), "lib")
	quartz := cmp.Or(os.Getenv("QUARTZ_JAR"), "/usr/share/java/quartz2.jar")
	java, err = javaOf(installed)
	_, noGroovy := os.Stat(groovy)
	_, noQuartz := os.Stat(quartz)
	if err := cmp.Or(err, noGroovy, noQuartz); err != nil {
		return "", "", fmt.Errorf("%w (%w)", errMissing, err)
	}
	return java, filepath.Join(groovy, "*") + string(os.PathListSeparator) + quartz, nil
}

// tools is where .ci/run installs something.
func tools(name string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", "..", ".tools", name)
}

// javaOf prefers the Java that came with an installation.
func javaOf(installed string) (string, error) {
	if java, err := exec.LookPath(filepath.Join(installed, "bin", "java")); err == nil {
		return java, nil
	}
	return exec.LookPath("java")
}

// bridgeScript takes the script out of the XAR that users import.
func bridgeScript() (string, error) {
	var xar bytes.Buffer
	if err := bridge.WriteXAR(&xar); err != nil {
		return "", err
	}
	archive, err := zip.NewReader(bytes.NewReader(xar.Bytes()), int64(xar.Len()))
	if err != nil {
		return "", err
	}
	var page struct {
		Content string `xml:"content"`
	}
	data, err := fs.ReadFile(archive, "Soloist/Bridge.xml")
	if err := cmp.Or(err, xmldoc.Unmarshal(data, &page)); err != nil {
		return "", err
	}
	script, opened := strings.CutPrefix(page.Content, `{{groovy wiki="false"}}`)
	script, after, closed := strings.Cut(script, "{{/groovy}}")
	if !opened || !closed || after != "" {
		return "", errors.New("the page is not one groovy macro")
	}
	return script, nil
}
