// Stand-ins for the XWiki classes that the bridge calls, under XWiki's names and with its signatures.
// Their bodies are ours, and act only as far as the bridge can tell. The loader cuts this file at each package.

package org.xwiki.model.reference

class EntityReference {
  protected String name
  String getName() { name }
}
class WikiReference extends EntityReference {
  WikiReference(String wikiName) { name = wikiName }
}
class LocalDocumentReference extends EntityReference {
  LocalDocumentReference(String spaceName, String pageName) { name = "$spaceName.$pageName" }
}
class DocumentReference extends EntityReference {
  private String wiki
  static DocumentReference resolve(String text, String currentWiki) {
    def parts = text.split(':', 2)
    new DocumentReference(wiki: parts.length == 2 ? parts[0] : currentWiki, name: parts[-1])
  }
  WikiReference getWikiReference() { new WikiReference(wiki) }
  String toString() { "$wiki:$name" }
}

package org.xwiki.classloader

interface ClassLoaderManager { URLClassLoader getURLClassLoader(String namespace, boolean create) }

package org.xwiki.csrf

interface CSRFToken {
  String getToken()
  boolean isTokenValid(String token)
}

package org.xwiki.observation

interface EventListener {}
interface ObservationManager {
  EventListener getListener(String listenerName)
  void removeListener(String listenerName)
}

package org.xwiki.script.service

interface ScriptServiceManager { Object get(String serviceName) }

package org.xwiki.security.authorization

import org.xwiki.model.reference.*

class Right { public static final Right PROGRAM = new Right() }
interface AuthorizationManager { boolean hasAccess(Right right, DocumentReference userReference, EntityReference entityReference) }

package org.xwiki.extension.security

interface ExtensionSecurityConfiguration { boolean isSecurityScanEnabled() }

package org.xwiki.notifications

interface NotificationConfiguration {
  boolean isEnabled()
  boolean areEmailsEnabled()
  int liveNotificationsGraceTime()
}

package com.xpn.xwiki.web

import com.xpn.xwiki.XWikiContext

class Utils {
  // One JVM holds many stand-in XWikis. A job's thread inherits that of its request.
  public static final InheritableThreadLocal<Map<Class, Object>> COMPONENTS = new InheritableThreadLocal<>()
  static <T> T getComponent(Class<T> role) { Objects.requireNonNull(COMPONENTS.get()[role], role.name) }
}
interface XWikiEngineContext {
  Object getAttribute(String name)
  void setAttribute(String name, Object value)
}
interface XWikiRequest {
  String getMethod()
  String getParameter(String name)
  String getHeader(String name)
  String getContextPath()
}
class XWikiServletRequestStub implements XWikiRequest {
  static class Builder {
    private String path
    Builder setRequestURL(URL requestURL) { this }
    Builder setContextPath(String contextPath) { path = contextPath; this }
    XWikiServletRequestStub build() { new XWikiServletRequestStub(contextPath: path) }
  }
  String contextPath
  String getMethod() { null }
  String getParameter(String name) { null }
  String getHeader(String name) { null }
}
class XWikiServletRequest implements XWikiRequest {
  @Delegate private XWikiRequest wrapped
  XWikiServletRequest(XWikiRequest request) { wrapped = request }
}
interface XWikiResponse {}
class XWikiServletResponseStub implements XWikiResponse {}
interface XWikiURLFactory {}
interface XWikiURLFactoryService { XWikiURLFactory createURLFactory(int mode, XWikiContext context) }

package com.xpn.xwiki.store

interface XWikiStoreInterface { void cleanUp(com.xpn.xwiki.XWikiContext context) }

package com.xpn.xwiki.objects

import org.xwiki.model.reference.DocumentReference

class BaseObject implements Cloneable {
  protected Map<String, String> fields = [:]
  DocumentReference documentReference
  String getName() { documentReference.getName() }
  int getNumber() { 0 }
  String getStringValue(String name) { fields[name] ?: '' }
  String getLargeStringValue(String name) { getStringValue(name) }
  void setStringValue(String name, String value) { fields[name] = value }
  void setLargeStringValue(String name, String value) { fields[name] = value }
  BaseObject clone() { new BaseObject(fields: new HashMap(fields), documentReference: documentReference) }
}

package com.xpn.xwiki.doc

import com.xpn.xwiki.objects.BaseObject
import org.xwiki.model.reference.*

class XWikiDocument implements Cloneable {
  protected BaseObject job
  DocumentReference documentReference, authorReference
  String version
  boolean contentDirty, metaDataDirty
  boolean isNew() { version == null }
  BaseObject getXObject(EntityReference reference) { reference.getName() == 'XWiki.SchedulerJobClass' ? job : null }
  XWikiDocument clone() { new XWikiDocument(job: job?.clone(), documentReference: documentReference, authorReference: authorReference, version: version) }
}

package com.xpn.xwiki

import com.xpn.xwiki.doc.XWikiDocument
import com.xpn.xwiki.plugin.XWikiPluginInterface
import com.xpn.xwiki.store.XWikiStoreInterface
import com.xpn.xwiki.web.*
import org.xwiki.model.reference.DocumentReference

abstract class XWiki {
  abstract XWikiDocument getDocument(String fullname, XWikiContext context)
  abstract void saveDocument(XWikiDocument document, String comment, boolean isMinorEdit, XWikiContext context)
  abstract XWikiPluginInterface getPlugin(String name, XWikiContext context)
  String getVersion() { 'stand-in' }
  XWikiStoreInterface getStore() { { context -> context.remove('hibsession') } as XWikiStoreInterface }
  XWikiURLFactoryService getURLFactoryService() { { mode, context -> [:] as XWikiURLFactory } as XWikiURLFactoryService }
}
// Its values are kept under keys that are not its properties' names, so Groovy's property syntax fails as on the real one.
class XWikiContext extends Hashtable<Object, Object> {
  private void keep(String key, Object value) { if (value == null) { remove('_' + key) } else { put('_' + key, value) } }
  XWiki getWiki() { get('_wiki') }
  void setWiki(XWiki wiki) { keep('wiki', wiki) }
  XWikiEngineContext getEngineContext() { get('_engine') }
  void setEngineContext(XWikiEngineContext engine) { keep('engine', engine) }
  XWikiRequest getRequest() { get('_request') }
  void setRequest(XWikiRequest request) { keep('request', request) }
  void setResponse(XWikiResponse response) { keep('response', response) }
  String getWikiId() { get('_wikiId') }
  void setWikiId(String wikiId) { keep('wikiId', wikiId) }
  DocumentReference getUserReference() { get('_user') }
  void setUserReference(DocumentReference userReference) { keep('user', userReference) }
  void setUser(String user) { keep('user', DocumentReference.resolve(user, getWikiId())) }
  String getLanguage() { get('_language') }
  void setLanguage(String language) { keep('language', language) }
  XWikiDocument getDoc() { get('_doc') }
  void setDoc(XWikiDocument doc) { keep('doc', doc) }
  void setURLFactory(XWikiURLFactory urlFactory) { keep('urls', urlFactory) }
  URL getURL() { URI.create('http://127.0.0.1/xwiki/').toURL() }
  int getMode() { 0 }
  XWikiContext clone() { (XWikiContext) super.clone() }
}

package com.xpn.xwiki.api

import com.xpn.xwiki.XWikiContext

class XWiki {
  XWiki(com.xpn.xwiki.XWiki xwiki, XWikiContext context) {}
}
class Context {
  private XWikiContext wrapped
  Context(XWikiContext context) { wrapped = context }
  XWikiContext getContext() { wrapped }
}

package com.xpn.xwiki.plugin

interface XWikiPluginInterface {}

package com.xpn.xwiki.plugin.scheduler

import com.xpn.xwiki.XWikiContext
import com.xpn.xwiki.web.Utils
import org.codehaus.groovy.control.CompilationFailedException
import org.quartz.*
import org.xwiki.security.authorization.*

class SchedulerPlugin implements com.xpn.xwiki.plugin.XWikiPluginInterface { boolean enabled }
abstract class AbstractJob implements Job {
  private XWikiContext own
  final void execute(JobExecutionContext jobContext) throws JobExecutionException {
    assert !Thread.currentThread().name.startsWith('request'): 'a job would end its request\'s execution context'
    own = jobContext.jobDetail.jobDataMap.get('context').clone()
    assert !own.containsKey('hibsession') && !own.containsKey('sdoc')
    executeJob(jobContext)
  }
  protected XWikiContext getXWikiContext() { own }
  protected abstract void executeJob(JobExecutionContext jobContext) throws JobExecutionException
}
// Like the real one, it lets out only a script's failure to compile.
class GroovyJob extends AbstractJob {
  protected void executeJob(JobExecutionContext jobContext) throws JobExecutionException {
    def variables = jobContext.jobDetail.jobDataMap.getWrappedMap()
    def own = getXWikiContext()
    def page = own.getWiki().getDocument(variables.xjob.getName(), own)
    if (!Utils.getComponent(AuthorizationManager).hasAccess(Right.PROGRAM, page.getAuthorReference(), null)) {
      return
    }
    variables.context = variables.xcontext = own
    try {
      new GroovyShell(Thread.currentThread().contextClassLoader, new Binding(variables)).evaluate(variables.xjob.getLargeStringValue('script'))
    } catch (CompilationFailedException e) {
      throw new JobExecutionException('the script does not compile', e)
    } catch (Exception ignored) {
    }
  }
}

package example

import org.quartz.*

// A job class such as an extension brings.
class RecordingJob extends com.xpn.xwiki.plugin.scheduler.AbstractJob {
  protected void executeJob(JobExecutionContext jobContext) throws JobExecutionException {
    def data = jobContext.mergedJobDataMap
    def own = getXWikiContext()
    data.get('services').get('test').record(
      "${jobContext.jobDetail.key.name} ${own.getUserReference()} ${own.getLanguage()} ${jobContext.scheduledFireTime.toInstant()}")
    if (data.get('xjob').getLargeStringValue('script') == 'fail') {
      throw new JobExecutionException('the job gave up')
    }
  }
}

package example

import com.sun.net.httpserver.*
import com.xpn.xwiki.*
import com.xpn.xwiki.doc.XWikiDocument
import com.xpn.xwiki.objects.BaseObject
import com.xpn.xwiki.plugin.XWikiPluginInterface
import com.xpn.xwiki.plugin.scheduler.SchedulerPlugin
import com.xpn.xwiki.web.*
import groovy.json.*
import java.util.concurrent.*
import javax.script.*
import org.xwiki.model.reference.DocumentReference

// One XWiki, as xwikitest.Server steers it.
class Instance extends XWiki {
  static String password
  Map<String, XWikiDocument> pages = new ConcurrentHashMap()
  Map attributes = new ConcurrentHashMap()
  List<String> records = new CopyOnWriteArrayList()
  BlockingQueue<Map> saves = new LinkedBlockingQueue()
  CountDownLatch released = new CountDownLatch(1)
  volatile boolean scheduler
  volatile int grace = 10
  volatile String token = UUID.randomUUID()

  Map<Class, Object> components = [
    (org.xwiki.classloader.ClassLoaderManager): { namespace, create -> new URLClassLoader(new URL[0], Instance.classLoader) },
    (org.xwiki.csrf.CSRFToken): [getToken: { -> token }, isTokenValid: { it == token }],
    (org.xwiki.script.service.ScriptServiceManager): { name -> this },
    (org.xwiki.security.authorization.AuthorizationManager): { right, user, entity -> user?.getName() in ['XWiki.Admin', 'XWiki.Soloist'] },
    (org.xwiki.extension.security.ExtensionSecurityConfiguration): { -> true },
    (org.xwiki.notifications.NotificationConfiguration): [isEnabled: { -> true }, areEmailsEnabled: { -> true }, liveNotificationsGraceTime: { -> grace }],
    (org.xwiki.observation.ObservationManager): [removeListener: { attributes["removed $it".toString()] = true }, getListener: {
      it == 'Prefiltering Live Notification Email Listener' && !attributes["removed $it".toString()] ? [:] as org.xwiki.observation.EventListener : null }],
  ].collectEntries { role, body -> [role, body.asType(role)] }

  void record(text) { records << text.toString() }
  void hold() { released.await() }

  XWikiPluginInterface getPlugin(String name, XWikiContext context) { name == 'scheduler' ? new SchedulerPlugin(enabled: scheduler) : null }

  XWikiDocument getDocument(String fullname, XWikiContext context) {
    def reference = DocumentReference.resolve(fullname, context.getWikiId())
    pages[reference.toString()] ?: new XWikiDocument(documentReference: reference)
  }

  void saveDocument(XWikiDocument document, String comment, boolean isMinorEdit, XWikiContext context) {
    def reference = document.documentReference.toString()
    assert isMinorEdit && document.metaDataDirty && !document.contentDirty && !document.is(pages[reference])
    def (major, minor) = document.version.tokenize('.')
    document.version = "$major.${minor.toInteger() + 1}"
    pages[reference] = document
    saves << [Reference: reference, Version: document.version, Author: document.authorReference.toString(), Fields: document.job.fields]
  }

  Object steer(String order, Object given) {
    switch (order) {
      case 'cache':
        def reference = DocumentReference.resolve(given.Reference, null)
        pages[given.Reference] = new XWikiDocument(documentReference: reference, version: given.Version,
          authorReference: DocumentReference.resolve(given.Author, null),
          job: given.Fields == null ? null : new BaseObject(documentReference: reference, fields: new HashMap(given.Fields)))
        return null
      case 'scheduler': scheduler = given; return null
      case 'grace': grace = given; return null
      case 'token': token = UUID.randomUUID(); return null
      case 'restart': attributes.clear(); return null
      case 'release': released.countDown(); return null
      case 'records': return records
      case 'saves': def drained = []; saves.drainTo(drained); return drained
      case 'fire-times':
        return given.collect { text ->
          try {
            def cron = new org.quartz.CronExpression(text).tap { timeZone = TimeZone.getTimeZone('UTC') }
            def after = new Date(0)
            (1..12).collect { after = after ? cron.getNextValidTimeAfter(after) : null }.findAll()*.time
          } catch (java.text.ParseException ignored) {
            null
          }
        }
    }
  }

  // Renders the bridge's page for a request. Wrong credentials make a guest.
  String render(HttpExchange exchange, String body, CompiledScript page) {
    def form = body.tokenize('&').collectEntries { it.split('=', 2).collect { URLDecoder.decode(it, 'UTF-8') } }
    def (user, password) = new String((exchange.requestHeaders.getFirst('Authorization') - 'Basic ').decodeBase64(), 'UTF-8').split(':', 2)
    def context = new XWikiContext()
    context.setWiki(this)
    context.setWikiId('xwiki')
    context.setLanguage('en')
    context.setEngineContext([getAttribute: { attributes[it] }, setAttribute: { key, value -> attributes[key] = value }] as XWikiEngineContext)
    context.setRequest([getMethod: { -> exchange.requestMethod }, getParameter: { form[it] },
                        getHeader: { exchange.requestHeaders.getFirst(it) }, getContextPath: { -> '/xwiki' }] as XWikiRequest)
    if (password == Instance.password) {
      context.setUser("XWiki.$user".toString())
    }
    context.setDoc(getDocument('Soloist.Bridge', context))
    context.putAll([sdoc: context.getDoc(), hibsession: 'of the request'])
    Utils.COMPONENTS.set(components)
    def script = new SimpleScriptContext(writer: new StringWriter())
    script.setAttribute('xcontext', new com.xpn.xwiki.api.Context(context), ScriptContext.ENGINE_SCOPE)
    page.eval(script)
    script.writer.toString()
  }

  // Serves /INSTANCE/steer/ORDER and /INSTANCE/xwiki/..., and prints the port.
  static void serve(String script, String password, GroovyClassLoader classes) {
    Instance.password = password
    def page = new org.codehaus.groovy.jsr223.GroovyScriptEngineImpl(classes).compile(script)
    def instances = new ConcurrentHashMap<String, Instance>()
    def server = HttpServer.create(new InetSocketAddress(InetAddress.loopbackAddress, 0), 0)
    server.executor = Executors.newCachedThreadPool { new Thread(it, 'request') }
    server.createContext('/') { exchange ->
      def (id, area, rest) = exchange.requestURI.path.substring(1).split('/', 3)
      def instance = instances.computeIfAbsent(id) { new Instance() }
      def (body, status, reply) = [exchange.requestBody.getText('UTF-8'), 200, null]
      try {
        if (area == 'steer') {
          reply = JsonOutput.toJson(instance.steer(rest, new JsonSlurper().parseText(body)))
        } else if (area == 'xwiki' && rest == 'bin/get/Soloist/Bridge') {
          reply = instance.render(exchange, body, page)
        } else {
          (status, reply) = [404, 'no such page']
        }
      } catch (Throwable thrown) {
        (status, reply) = [500, thrown.toString()]
      }
      exchange.sendResponseHeaders(status, 0)
      exchange.responseBody.withWriter('UTF-8') { it << reply }
    }
    server.start()
    println server.address.port
  }
}
