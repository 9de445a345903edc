package starter

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

// javaRelease is spelled 17, or 1.8.
const javaRelease = `(?:1[._])?(\d{1,2})`

func isMavenRoot(above, project tree) bool {
	return above.find(`<module>\s*(?:\./)?`+regexp.QuoteMeta(above.pathTo(project))+`/?\s*</module>`, "pom.xml") != ""
}

// planJava adds the JDK that the project pins. Else it adds the first of releases that can compile for target.
func planJava(p *plan, pinned, target string, releases ...string) {
	version := cmp.Or(pinned, p.pinnedIn(javaRelease, ".java-version"), p.pinned("java", javaRelease))
	p.add(withVersion("openjdk", cmp.Or(version, choose(">="+cmp.Or(target, "21"), "", releases))))
	if p.project.has("src/test", "*/src/test") {
		p.protect("**/src/test/**")
	}
}

// mavenRepository asks Maven where it looks for packages, and whether that is a mirror.
func mavenRepository(m Machine) (url string, isMirror bool) {
	const pom = `<project><modelVersion>4.0.0</modelVersion>
<groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>`
	settings := tree(filepath.Join(m.Getenv("HOME"), ".m2")).read("settings.xml")
	// Maven looks upwards for a .mvn folder, and obeys its files.
	files := map[string]string{"pom.xml": pom, ".mvn/empty": ""}
	log := m.Ask(files, "mvn", "--batch-mode", "--offline", "--debug", "validate")
	name, url, _ := strings.Cut(submatch(`Repositories \(dependencies\): \[(\S+ \(http[^,]+)`, log), " (")

	// Its settings count without Maven on this machine too.
	var parsed struct {
		Mirrors []struct {
			Of  string `xml:"mirrorOf"`
			URL string `xml:"url"`
		} `xml:"mirrors>mirror"`
	}
	_ = xml.Unmarshal([]byte(settings), &parsed)
	for _, mirror := range parsed.Mirrors {
		if submatch(`(?:^|,)\s*(?:(?:external:)?\*|central)\s*(?:,|$)`, mirror.Of) != "" && !strings.Contains(mirror.URL, "${") {
			return strings.TrimSpace(mirror.URL), true
		}
	}
	return url, name != "central"
}

func planMaven(p *plan) {
	const target = `<(?:maven\.compiler\.(?:release|source|target)|java\.version|release)>\s*` + javaRelease
	planJava(p, "", p.find(target, "pom.xml"), "17", "21", "25")
	p.add(withVersion("maven", cmp.Or(p.find(`maven-(3\.\d+)[\d.]*-bin`, ".mvn/wrapper/*.properties"),
		p.pinned("maven", majorMinor))))
	address, isMirror := mavenRepository(p.machine)
	if url := p.openFirst("Maven", address); url != "" && isMirror {
		p.run("mkdir -p ~/.m2", "echo '<settings><mirrors><mirror><id>mirror</id><mirrorOf>*</mirrorOf>",
			"  <url>"+url+"</url></mirror></mirrors></settings>' >~/.m2/settings.xml")
	}
	mvn := "mvn --batch-mode"
	if p.Cwd != "" {
		mvn += " --file " + pathrule.Workdir + " --also-make --projects " + shellWord(p.Cwd)
	}
	p.run("# Maven fetches its test runner only by running the tests.",
		mvn+" -Dmaven.test.failure.ignore -Dmaven.compiler.failOnError=false test")
	p.Gate = mvn + " --offline test"
}

// gradleMirror points every repository at a mirror. gradleFetch fetches what compiling and testing need.
const (
	gradleMirror = `cat >~/.gradle/init.gradle <<'END'
def mirror = { repositories ->
  repositories.all { if (it instanceof MavenArtifactRepository) { it.setUrl('%s'); it.setAllowInsecureProtocol(true) } }
}
settingsEvaluated { mirror(it.pluginManagement.repositories); mirror(it.dependencyResolutionManagement.repositories) }
allprojects { mirror(it.buildscript.repositories); mirror(it.repositories) }
END`
	gradleFetch = `cat >/tmp/fetch.gradle <<'END'
allprojects { project ->
  project.tasks.register('fetchAll') { task ->
    def paths = project.configurations.findAll { it.canBeResolved && it.name =~ /(?i)(classpath|processor)$/ }
    task.doLast { paths*.resolve() }
  }
}
END`
)

func planGradle(p *plan) {
	const build = "build.gradle*"
	version := cmp.Or(p.find(`gradle-`+major+`\.[\w.-]*zip`, "gradle/wrapper/*.properties"), p.pinned("gradle", major))
	releases := []string{"17", "21", "25"}
	if version != "" && allows("<8", version) {
		releases = []string{"11", "17"}
	}
	toolchain := p.find(`(?:JavaLanguageVersion\.of|jvmToolchain)\(\s*(\d{1,2})`, build)
	target := p.find(`(?:source|target)Compatibility\s*=?\s*["']?(?:JavaVersion\.VERSION_)?`+javaRelease, build)
	planJava(p, toolchain, cmp.Or(target, releases[1]), releases...)
	p.add(withVersion("gradle", version))

	address := p.machine.home("GRADLE_USER_HOME", ".gradle").find(`(?m)^[^/\n]*["'](https?://[^"']+)`, "init.gradle*", "init.d/*")
	isMirror := address != ""
	if !isMirror {
		address, isMirror = mavenRepository(p.machine)
	}
	if url := p.openFirst("Gradle or Maven", address); url != "" && isMirror {
		p.run("mkdir -p ~/.gradle")
		p.run(strings.Split(fmt.Sprintf(gradleMirror, url), "\n")...)
	}
	p.run(strings.Split(gradleFetch, "\n")...)
	p.run("gradle --no-daemon --no-configuration-cache --init-script /tmp/fetch.gradle fetchAll",
		"gradle --no-daemon --build-cache testClasses || true")
	p.Gate = "gradle --no-daemon --build-cache --offline test"
}
