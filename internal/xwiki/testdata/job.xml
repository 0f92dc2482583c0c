<?xml version="1.1" encoding="UTF-8"?>
<xwikidoc version="1.5" reference="Ménage.Code.Nightly sweep" locale="">
  <web>Ménage.Code</web>
  <name>Nightly sweep</name>
  <language/>
  <translation>0</translation>
  <content>A bell: &#x7;</content>
  <object>
    <number>0</number>
    <className>Other.Class</className>
    <property><cron>not a job</cron></property>
  </object>
  <object>
    <number>3</number>
    <className>XWiki.SchedulerJobClass</className>
    <property><cron>0 0 3 * * ?</cron></property>
    <property><status>Normal</status></property>
  </object>
  <object>
    <number>1</number>
    <className>XWiki.SchedulerJobClass</className>
    <class>
      <name>XWiki.SchedulerJobClass</name>
      <cron><name>cron</name></cron>
      <status><name>status</name></status>
    </class>
    <property><cron>0 30 2 1 JAN/3 ? * </cron></property>
    <property><jobName>Sweep &amp; mop</jobName></property>
    <property><script/></property>
    <property><status>Paused</status></property>
  </object>
</xwikidoc>
