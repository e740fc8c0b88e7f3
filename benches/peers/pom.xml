<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>3.5.16</version>
    <relativePath/>
  </parent>

  <groupId>tallyd.bench</groupId>
  <artifactId>peers</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <description>What teams would run instead of tallyd, for the benchmark</description>

  <modules>
    <module>flink</module>
    <module>spring</module>
    <module>streams</module>
  </modules>

  <properties>
    <java.version>17</java.version>
  </properties>

  <build>
    <finalName>${project.artifactId}</finalName>
  </build>
</project>
