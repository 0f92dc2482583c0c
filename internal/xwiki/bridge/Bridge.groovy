// Soloist's bridge: runs one scheduler job for the worker beside this XWiki, saves a job's status, or
// removes XWiki's live mail listener.
// Written by "worker xwiki bridge". Import a new one instead of editing this.
//
// XWikiContext is a map, on which Groovy reads a property as a key. So this calls getters and setters.

import com.xpn.xwiki.XWikiContext
import com.xpn.xwiki.doc.XWikiDocument
import com.xpn.xwiki.objects.BaseObject
import com.xpn.xwiki.web.Utils
import com.xpn.xwiki.web.XWikiServletRequest
import com.xpn.xwiki.web.XWikiServletRequestStub
import com.xpn.xwiki.web.XWikiServletResponseStub
import groovy.json.JsonOutput
import java.util.concurrent.CompletableFuture
import java.util.concurrent.TimeUnit
import java.util.concurrent.TimeoutException
import org.quartz.Job
import org.quartz.JobBuilder
import org.quartz.JobDataMap
import org.quartz.TriggerBuilder
import org.quartz.impl.JobExecutionContextImpl
import org.quartz.spi.TriggerFiredBundle
import org.xwiki.classloader.ClassLoaderManager
import org.xwiki.csrf.CSRFToken
import org.xwiki.model.reference.LocalDocumentReference
import org.xwiki.observation.ObservationManager
import org.xwiki.script.service.ScriptServiceManager
import org.xwiki.security.authorization.AuthorizationManager
import org.xwiki.security.authorization.Right

class SoloistRefusal extends Exception {
  String state

  SoloistRefusal(String reason, String state = 'refused') {
    super(reason)
    this.state = state
  }
}

class SoloistBridge {
  static final int PROTOCOL = 1
  static final String GROOVY_JOB = 'com.xpn.xwiki.plugin.scheduler.GroovyJob'
  static final String MAIL_LISTENER = 'Prefiltering Live Notification Email Listener'
  static final long WAIT_SECONDS = 20
  static final long REMEMBER_MILLIS = TimeUnit.HOURS.toMillis(1)
  static final int MAX_REASON = 2000
  static final int MAX_TRACE = 30000
  static final String NOT_STARTED = 'the script did not start: its page\'s author may lack programming right; XWiki\'s log has the cause'

  // GroovyJob prints what a script throws and returns as if all were well. It is handed this script,
  // after its own check of rights, so that the real one's outcome gets out.
  static final String WATCHER = '''
    def watch = binding.variables.remove('soloistWatch')
    xjob = watch.remove('job')
    try {
      new GroovyShell(Thread.currentThread().getContextClassLoader(), binding).evaluate(xjob.getLargeStringValue('script'))
    } catch (Throwable thrown) {
      watch.failure = thrown
      throw thrown
    }'''

  XWikiContext context

  String answer() {
    Map reply
    try {
      reply = dispatch()
    } catch (SoloistRefusal refusal) {
      reply = [state: refusal.state, reason: refusal.message]
    } catch (Throwable thrown) {
      reply = failure(thrown) + [state: 'refused']
    }
    JsonOutput.toJson([soloist: PROTOCOL, key: parameter('key')] + reply)
  }

  Map dispatch() {
    if (context.getRequest().getMethod() != 'POST') {
      throw new SoloistRefusal('the bridge answers POST only')
    }
    def user = context.getUserReference()
    if (user == null) {
      throw new SoloistRefusal('XWiki took the call for a guest\'s: --xwiki-user or --xwiki-password is wrong', 'denied')
    }
    if (!Utils.getComponent(AuthorizationManager).hasAccess(Right.PROGRAM, user, null)) {
      throw new SoloistRefusal("$user has no programming right; grant it in the main wiki's administration")
    }
    // Like the header of XWiki's REST replies, the token is of no use to another site, which cannot read it.
    def csrf = Utils.getComponent(CSRFToken)
    def token = parameter('form_token')
    if (!token || parameter('boot') != memory().boot || !csrf.isTokenValid(token)) {
      return [state: 'hello', token: csrf.getToken(), boot: memory().boot, report: report()]
    }
    switch (parameter('op')) {
      case 'run': return await(findOrStart())
      case 'attach': return await(find())
      case 'status': return saveStatus()
      case 'selftest': return await(selfTest())
      case 'unlisten': return removeMailListener()
      default: throw new SoloistRefusal('unknown op')
    }
  }

  String parameter(String name) {
    context.getRequest().getParameter(name) ?: ''
  }

  // What lasts until XWiki stops. It holds the JDK's types only, since this page is compiled again at times.
  Map memory() {
    synchronized ('soloist.bridge'.intern()) {
      def engine = context.getEngineContext()
      if (engine.getAttribute('soloist.bridge') == null) {
        engine.setAttribute('soloist.bridge', [boot: UUID.randomUUID().toString(), runs: [:]])
      }
      return engine.getAttribute('soloist.bridge')
    }
  }

  static ClassLoader loader() {
    Utils.getComponent(ClassLoaderManager).getURLClassLoader(null, true)
  }

  static Object optionalComponent(String role) {
    try {
      Utils.getComponent(Class.forName(role, true, loader()))
    } catch (ClassNotFoundException ignored) {
      null
    }
  }

  // Before 17.5 the plugin has no switch, and is on wherever it is loaded.
  boolean schedulerIsOn() {
    def plugin = context.getWiki().getPlugin('scheduler', context)
    plugin != null && (!plugin.respondsTo('isEnabled') || plugin.isEnabled())
  }

  Map report() {
    def security = optionalComponent('org.xwiki.extension.security.ExtensionSecurityConfiguration')
    def notifications = optionalComponent('org.xwiki.notifications.NotificationConfiguration')
    [
      version: context.getWiki().getVersion(),
      time_zone: TimeZone.getDefault().toZoneId().getId(),
      scheduler: schedulerIsOn(),
      scan: security != null && security.isSecurityScanEnabled(),
      mail: notifications != null && notifications.isEnabled() && notifications.areEmailsEnabled(),
      grace: notifications?.liveNotificationsGraceTime() ?: 0,
      listening: Utils.getComponent(ObservationManager).getListener(MAIL_LISTENER) != null,
    ]
  }

  // It queues each mail in memory until the grace time ends. Recipients are recorded by another listener.
  static Map removeMailListener() {
    Utils.getComponent(ObservationManager).removeListener(MAIL_LISTENER)
    [state: 'succeeded']
  }

  // A copy of the named page, since the cached one is shared with every other request.
  XWikiDocument jobPage() {
    if (schedulerIsOn()) {
      throw new SoloistRefusal('this XWiki still runs its own scheduler; set scheduler.enabled=false in xwiki.properties and restart it')
    }
    def page = context.getWiki().getDocument(parameter('page'), context)
    def cached = page.isNew() ? 'none' : page.getVersion()
    def stored = parameter('version')
    if (stored && stored != cached) {
      throw new SoloistRefusal("this member's cached page is stale: it has version $cached, and the database has $stored", 'stale')
    }
    if (jobOf(page) == null) {
      throw new SoloistRefusal("${parameter('page')} is not a job page in this XWiki")
    }
    page.clone()
  }

  static BaseObject jobOf(XWikiDocument page) {
    page.getXObject(new LocalDocumentReference('XWiki', 'SchedulerJobClass'))
  }

  Map saveStatus() {
    def status = parameter('status')
    if (!(status in ['Normal', 'Paused', 'None'])) {
      throw new SoloistRefusal('unknown status')
    }
    def page = jobPage()
    if (jobOf(page).getStringValue('status') != status) {
      jobOf(page).setStringValue('status', status)
      // No author is set: ours would lend its programming right to the page's script.
      page.setContentDirty(false)
      page.setMetaDataDirty(true)
      context.getWiki().saveDocument(page, "Status set to $status by Soloist".toString(), true, context)
    }
    [state: 'succeeded']
  }

  CompletableFuture find() {
    Map runs = memory().runs
    synchronized (runs) {
      def run = runs[parameter('key')]
      if (run == null) {
        throw new SoloistRefusal('XWiki has forgotten the run, so its outcome is unknown')
      }
      return run.outcome
    }
  }

  // Only a later attempt at a run that failed starts it again.
  CompletableFuture findOrStart() {
    Map runs = memory().runs
    synchronized (runs) {
      long forgetBefore = System.currentTimeMillis() - REMEMBER_MILLIS
      runs.values().removeIf { it.outcome.isDone() && it.outcome.get().ended < forgetBefore }
      def run = runs[parameter('key')]
      int attempt = parameter('attempt').toInteger()
      if (run == null || run.attempt < attempt && run.outcome.getNow(null)?.state == 'failed') {
        def page = jobPage()
        run = [attempt: attempt, outcome: start(page, jobOf(page), new Date(parameter('scheduled').toLong()))]
        runs[parameter('key')] = run
      }
      return run.outcome
    }
  }

  // Takes a job that does nothing down the same path as a real one.
  CompletableFuture selfTest() {
    def page = context.getDoc().clone()
    def job = new BaseObject()
    job.setDocumentReference(page.getDocumentReference())
    job.setStringValue('jobClass', GROOVY_JOB)
    job.setLargeStringValue('script', 'assert xcontext.getWiki() != null')
    start(page, job, new Date())
  }

  static Map await(CompletableFuture outcome) {
    try {
      outcome.get(WAIT_SECONDS, TimeUnit.SECONDS)
    } catch (TimeoutException ignored) {
      [state: 'running']
    }
  }

  XWikiContext jobContext(XWikiDocument page, BaseObject job) {
    // Otherwise the copy would share this request's database session.
    context.getWiki().getStore().cleanUp(context)
    XWikiContext copy = context.clone()
    // A bare request: ours holds the worker's password.
    def request = new XWikiServletRequestStub.Builder()
      .setRequestURL(context.getURL()).setContextPath(context.getRequest().getContextPath()).build()
    copy.setRequest(new XWikiServletRequest(request))
    copy.setResponse(new XWikiServletResponseStub())
    // The wiki comes first, since a user's name is relative to it. The user is never ours.
    copy.setWikiId(page.getDocumentReference().getWikiReference().getName())
    if (job.getStringValue('contextUser')) {
      copy.setUser(job.getStringValue('contextUser'))
    } else {
      copy.setUserReference(page.getAuthorReference())
    }
    if (job.getStringValue('contextLang')) {
      copy.setLanguage(job.getStringValue('contextLang'))
    }
    copy.setURLFactory(copy.getWiki().getURLFactoryService().createURLFactory(copy.getMode(), copy))
    copy.setDoc(page)
    // These name this page, whose rights the job must not get.
    ['sdoc', 'tdoc', 'cdoc', 'idoc'].each { copy.remove(it) }
    copy
  }

  CompletableFuture start(XWikiDocument page, BaseObject job, Date scheduled) {
    def className = job.getStringValue('jobClass')
    Class jobClass
    try {
      jobClass = Class.forName(className, false, loader())
    } catch (ClassNotFoundException ignored) {
      throw new SoloistRefusal("the job class '$className' is not installed in this XWiki; install its extension on the whole farm, or unschedule the page")
    }
    if (!Job.isAssignableFrom(jobClass)) {
      throw new SoloistRefusal("the job class '$className' is not a Quartz job")
    }

    def xcontext = jobContext(page, job)
    def data = new JobDataMap([
      context: xcontext, xcontext: xcontext, xjob: job,
      xwiki: new com.xpn.xwiki.api.XWiki(xcontext.getWiki(), xcontext), services: Utils.getComponent(ScriptServiceManager),
    ])
    Map watch = [:]
    if (className == GROOVY_JOB) {
      watch.job = job
      def watcher = new BaseObject()
      watcher.setDocumentReference(page.getDocumentReference())
      watcher.setLargeStringValue('script', WATCHER)
      data.putAll([xjob: watcher, soloistWatch: watch])
    }
    String name = "${xcontext.getWikiId()}:${job.getName()}_${job.getNumber()}"
    def detail = JobBuilder.newJob(jobClass).withIdentity(name).setJobData(data).build()
    def trigger = TriggerBuilder.newTrigger().withIdentity(name).forJob(detail).startAt(scheduled).build()
    def fired = new TriggerFiredBundle(detail, trigger, null, false, new Date(), scheduled, null, null)

    // A thread of its own, because a job removes its thread's execution context when it ends.
    def outcome = new CompletableFuture()
    def thread = new Thread({
      Throwable thrown = null
      try {
        Job instance = jobClass.getConstructor().newInstance()
        instance.execute(new JobExecutionContextImpl(null, fired, instance))
      } catch (Throwable caught) {
        thrown = caught
      }
      thrown = watch.failure ?: thrown
      def reply = thrown != null ? failure(thrown) : watch.containsKey('job') ? [state: 'failed', reason: NOT_STARTED] : [state: 'succeeded']
      outcome.complete(reply + [ended: System.currentTimeMillis()])
    } as Runnable, "Soloist $name".toString())
    thread.setContextClassLoader(loader())
    thread.setDaemon(true)
    thread.setPriority(Thread.NORM_PRIORITY - 1)
    thread.start()
    outcome
  }

  static Map failure(Throwable thrown) {
    try {
      def trace = new StringWriter()
      thrown.printStackTrace(new PrintWriter(trace))
      [state: 'failed', reason: thrown.toString().take(MAX_REASON), output: trace.toString().take(MAX_TRACE)]
    } catch (Throwable ignored) {
      [state: 'failed', reason: thrown.getClass().getName()]
    }
  }
}

print new SoloistBridge(context: xcontext.getContext()).answer()
